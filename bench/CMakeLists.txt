# Built on request, as build/bench/bench. bench/compare builds its own copy for each library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(bench EXCLUDE_FROM_ALL ${sources})
target_compile_options(bench PRIVATE -O3)
target_link_libraries(bench PRIVATE mpi_abi)
