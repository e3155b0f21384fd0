add_executable(soak soak.c)
target_link_libraries(soak PRIVATE mpi_abi)
add_dependencies(soak mpiexec)

verbena_test(soak PROGRAM soak ARGUMENTS 4 1 RANKS 3 LABELS memory)
verbena_test(soak.nodes PROGRAM soak ARGUMENTS 3 2 RANKS 5 ENV VERBENA_NODE_SPLIT=0,0,1 LABELS memory)
verbena_test(soak.ucx PROGRAM soak ARGUMENTS 4 3 16384 RANKS 3 ENV VERBENA_NETMOD=shm,ucx VERBENA_NODE_SPLIT=0,1
             LABELS memory)
verbena_test(soak.verbs PROGRAM soak ARGUMENTS 10 4 16384 RANKS 3 ENV ${endless_retries} LAB LOSSY)
