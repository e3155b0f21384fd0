verbena_test_program(mpit_test)
verbena_test(mpit PROGRAM mpit_test RANKS 3)
verbena_test(mpit.threads PROGRAM mpit_test RANKS 3 ENV TEST_THREADS=1 LABELS threads)
# Ranks 0 and 2 use shm and verbs; rank 1 only verbs.
verbena_test(mpit.verbs PROGRAM mpit_test RANKS 3 LAB)

add_executable(early_tool early_tool.c)
target_link_libraries(early_tool PRIVATE mpi_abi)
verbena_test(mpit.lifetime PROGRAM early_tool RANKS 2 ENV VERBENA_EAGER_LIMIT=3K)

add_executable(profiled profiled.c)
target_link_libraries(profiled PRIVATE mpi_abi)
verbena_command_test(mpit.profiler profiler_test)
