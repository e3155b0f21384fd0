verbena_command_test(project.layers layers_test)
verbena_command_test(project.coroutines coroutines_test)
verbena_command_test(project.released released_test)
verbena_command_test(project.modulefile modulefile_test)
verbena_command_test(project.index coverage_test.Index)
verbena_command_test(project.install install_test ENV CMAKE=${CMAKE_COMMAND})
verbena_command_test(project.assertions build_options_test.Assertions ENV ASSERTIONS=$<BOOL:${ASSERTIONS}> LABELS release)
verbena_command_test(project.defaults build_options_test.Defaults ENV CMAKE=${CMAKE_COMMAND} LABELS slow)
add_dependencies(release_tests verbena)

# A program that links call_record has its calls of MPI_ names wrapped by the linker, so the library is unchanged.
set(wrap_options ${CMAKE_CURRENT_BINARY_DIR}/wrap_options)
add_custom_command(
  OUTPUT call_wrappers.c ${wrap_options}
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/call_wrappers.py ${PROJECT_BINARY_DIR}/include
          call_wrappers.c ${wrap_options}
  DEPENDS call_wrappers.py generated ${PROJECT_BINARY_DIR}/generated.stamp
  VERBATIM)
add_library(call_record STATIC call_record.c ${CMAKE_CURRENT_BINARY_DIR}/call_wrappers.c)
target_include_directories(call_record PRIVATE ${PROJECT_BINARY_DIR}/include)
target_compile_options(call_record PRIVATE -O0 -Wno-deprecated-declarations)
# The wrappers come after libmpi_abi on the link line, and only they refer to it.
# For clang, LINKER: would give the file as a word of its own, which the compiler then reads itself.
target_link_options(call_record INTERFACE -Wl,--no-as-needed,@${wrap_options})
if(NOT SANITIZE)
  add_test(NAME project.empty_call_record COMMAND ${CMAKE_COMMAND} -E rm -f ${call_record_file})
  set_tests_properties(project.empty_call_record PROPERTIES FIXTURES_SETUP empty_call_record)
  verbena_command_test(project.coverage coverage_test.Calls ENV TEST_CALLS=${call_record_file})
  set_tests_properties(project.coverage PROPERTIES FIXTURES_REQUIRED full_call_record)
endif()

add_library(thrower_standard STATIC thrower.cpp)
target_include_directories(thrower_standard PRIVATE ${PROJECT_BINARY_DIR}/include)
add_library(thrower_mpich STATIC thrower.cpp)
target_include_directories(thrower_mpich PRIVATE ${PROJECT_BINARY_DIR}/compat/mpich/include)
set_target_properties(thrower_standard thrower_mpich PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_dependencies(thrower_standard generated)
add_dependencies(thrower_mpich generated)
add_library(late_caller_standard STATIC late_caller.c)
target_include_directories(late_caller_standard PRIVATE ${PROJECT_BINARY_DIR}/include)
add_library(late_caller_mpich STATIC late_caller.c)
target_include_directories(late_caller_mpich PRIVATE ${PROJECT_BINARY_DIR}/compat/mpich/include)
set_target_properties(late_caller_standard late_caller_mpich PROPERTIES POSITION_INDEPENDENT_CODE ON)
add_dependencies(late_caller_standard generated)
add_dependencies(late_caller_mpich generated)
verbena_command_test(project.exit exit_test)
verbena_command_test(project.linkage linkage_test)
