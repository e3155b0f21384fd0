# Fortran programs that check themselves, and abort at the first wrong answer.
set(CMAKE_Fortran_MODULE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_Fortran_FLAGS_RELEASE -O1)
add_compile_options("$<${gfortran}:-Wno-compare-reals;-Wno-unused-dummy-argument>")
add_library(fortran_checks OBJECT checks.f90)
target_link_libraries(fortran_checks PUBLIC verbena_fortran)
target_include_directories(fortran_checks INTERFACE ${CMAKE_CURRENT_BINARY_DIR})

function(fortran_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE fortran_checks)
  add_dependencies(${name} mpiexec)
endfunction()

fortran_program(fortran_sections sections_test.f90 translate.c)
if(CMAKE_Fortran_COMPILER_ID STREQUAL LLVMFlang AND CMAKE_Fortran_COMPILER_VERSION VERSION_LESS 20)
  set_source_files_properties(sections_test.f90 PROPERTIES COMPILE_OPTIONS "-mmlir;-allow-assumed-rank")
endif()
# It passes an assumed-size array on purpose, of which gfortran 15 warns.
if(CMAKE_Fortran_COMPILER_ID STREQUAL GNU AND CMAKE_Fortran_COMPILER_VERSION VERSION_GREATER_EQUAL 15)
  set_source_files_properties(sections_test.f90 PROPERTIES COMPILE_OPTIONS -Wno-error)
endif()
verbena_test(fortran.sections PROGRAM fortran_sections RANKS 1 3 4)
verbena_test(fortran.sections.verbs PROGRAM fortran_sections RANKS 3 LAB)

foreach(binding mpi mpi_f08)
  fortran_program(fortran_${binding} bindings_test.F90 interlanguage.c)
  target_compile_definitions(fortran_${binding} PRIVATE USE_${binding})
  set_target_properties(fortran_${binding} PROPERTIES Fortran_MODULE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${binding})
  verbena_test(fortran.${binding} PROGRAM fortran_${binding} RANKS 3)
endforeach()

verbena_command_test(fortran.mpifort mpifort_test)
verbena_command_test(fortran.kinds kinds_test)
