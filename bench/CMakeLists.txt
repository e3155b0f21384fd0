# Built on request, as build/bench/bench. bench/compare builds its own copy for each library, without Fortran.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(bench EXCLUDE_FROM_ALL ${sources} rally.f90)
target_compile_options(bench PRIVATE -O3)
target_compile_definitions(bench PRIVATE WITH_FORTRAN)
target_link_libraries(bench PRIVATE verbena_fortran)
