# The commands in bin/, and the profiler.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

file(GLOB mpiexec_sources CONFIGURE_DEPENDS mpiexec/*.cpp)
add_executable(mpiexec ${mpiexec_sources} mpiexec/mpir.c preload.cpp ../base/error.cpp ../base/text.cpp
                       ../base/unix_socket.cpp)
target_include_directories(mpiexec PRIVATE ..)
set_target_properties(mpiexec PROPERTIES UNITY_BUILD ${UNITY} UNITY_BUILD_BATCH_SIZE 0)
# A debugger must find the MPIR symbols also in a stripped mpiexec, and their types in any other.
set_target_properties(mpiexec PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(mpiexec/mpir.c PROPERTIES COMPILE_OPTIONS -g SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(mpiexec PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
target_link_libraries(mpiexec PRIVATE fmt::fmt PkgConfig::hwloc Threads::Threads)

foreach(layer mpich openmpi)
  add_executable(verbena-${layer} with_layer.cpp preload.cpp)
  target_include_directories(verbena-${layer} PRIVATE ..)
  target_compile_definitions(verbena-${layer} PRIVATE VERBENA_LAYER="${layer}")
  # It runs in the program's container, with whatever C++ runtime the program's environment has.
  target_link_options(verbena-${layer} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endforeach()

file(GLOB info_sources CONFIGURE_DEPENDS info*.cpp)
add_executable(verbena-info ${info_sources})
target_link_libraries(verbena-info PRIVATE verbena)

# The nodes need not have the C++ runtime of the compiler that built these.
if(NOT SANITIZE)
  target_link_options(mpiexec PRIVATE -static-libstdc++ -static-libgcc)
  target_link_options(verbena-info PRIVATE -static-libstdc++ -static-libgcc)
endif()

add_library(verbena_profile SHARED profile/profile.cpp profile/wrappers.cpp)
add_dependencies(verbena_profile generated)
set_target_properties(verbena_profile PROPERTIES INSTALL_RPATH $ORIGIN CXX_VISIBILITY_PRESET hidden)
target_include_directories(verbena_profile PRIVATE ..)
target_include_directories(verbena_profile SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
hide_cxx_runtime(verbena_profile)
target_link_libraries(verbena_profile PRIVATE mpi_abi fmt::fmt ${CMAKE_DL_LIBS})
target_link_options(verbena_profile PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

install(TARGETS verbena_profile LIBRARY DESTINATION lib)
install(TARGETS mpiexec DESTINATION bin COMPONENT minimal)
install(TARGETS verbena-info verbena-mpich verbena-openmpi DESTINATION bin)

function(add_wrapper wrapper language override)
  set(compiler ${CMAKE_${language}_COMPILER})
  set(arguments "${CMAKE_${language}_COMPILER_ARG1}") # As in CC="ccache gcc". It begins with a space.
  configure_file(wrapper.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${wrapper} @ONLY)
  install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${wrapper} DESTINATION bin)
endfunction()
add_wrapper(mpicc C MPI_CC)
add_wrapper(mpicxx CXX MPI_CXX)
add_wrapper(mpifort Fortran MPI_FC)

function(add_alias alias command)
  file(CREATE_LINK ${command} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${alias} SYMBOLIC)
  install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${alias} DESTINATION bin)
endfunction()
add_alias(mpirun mpiexec)
add_alias(mpic++ mpicxx)
add_alias(mpif77 mpifort)
add_alias(mpif90 mpifort)
