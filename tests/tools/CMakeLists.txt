add_executable(traffic traffic.c)
target_link_libraries(traffic PRIVATE mpi_abi)

set(minislurm ${PROJECT_SOURCE_DIR}/scripts/minislurm)
verbena_command_test(tools.mpiexec mpiexec_test)
verbena_command_test(tools.start start_test)
verbena_command_test(tools.slurm slurm_test.OneNode WRAPPER ${minislurm} --nodes 1 --)
verbena_command_test(tools.slurm_verbs slurm_test.TwoNodes WRAPPER ${minislurm} --nodes 2 -- ENV MINISLURM_NETNS=0 LABELS lab)
