# The commands in bin/.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

file(GLOB mpiexec_sources CONFIGURE_DEPENDS mpiexec/*.cpp)
add_executable(mpiexec ${mpiexec_sources} ../base/error.cpp ../base/text.cpp)
target_include_directories(mpiexec PRIVATE ..)
target_compile_definitions(mpiexec PRIVATE VERBENA_VERSION="${PROJECT_VERSION}")
target_link_libraries(mpiexec PRIVATE fmt::fmt PkgConfig::hwloc Threads::Threads)
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK mpiexec ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpirun SYMBOLIC)

file(GLOB info_sources CONFIGURE_DEPENDS info*.cpp)
add_executable(verbena-info ${info_sources})
target_link_libraries(verbena-info PRIVATE verbena)

install(TARGETS mpiexec verbena-info DESTINATION bin)
install(FILES ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpirun DESTINATION bin)

function(add_wrapper wrapper compiler override)
  configure_file(wrapper.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${wrapper} @ONLY)
  install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${wrapper} DESTINATION bin)
endfunction()
add_wrapper(mpicc "${CMAKE_C_COMPILER}" MPI_CC)
add_wrapper(mpicxx "${CMAKE_CXX_COMPILER}" MPI_CXX)
