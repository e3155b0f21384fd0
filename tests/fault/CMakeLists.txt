add_executable(fault_protocols_test agreement_test.cpp overlay_test.cpp)
target_link_libraries(fault_protocols_test PRIVATE verbena GTest::gtest_main)
target_compile_options(fault_protocols_test PRIVATE -O1)
add_test(NAME fault.protocols COMMAND fault_protocols_test)

# Ranks die in these, so each has a job of its own.
add_executable(survival_test survival_test.cpp)
target_link_libraries(survival_test PRIVATE verbena GTest::gtest_main)
target_include_directories(survival_test PRIVATE ..)
target_compile_options(survival_test PRIVATE -O0)
# Spawning looks for mpiexec beside the library's folder, which here is the program's.
set_target_properties(survival_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(survival_test mpiexec)
foreach(case Messages Wildcards Collectives Constructors Revocation Agreement Partitions Windows Files Replacement
             Succession Abort)
  verbena_test(fault.${case} PROGRAM survival_test RANKS 4 FILTER Survival.${case} LABELS memory threads
               ENV VERBENA_FAULT_TOLERANCE=ulfm)
endforeach()
verbena_test(fault.off PROGRAM survival_test RANKS 3 FILTER Off.*)

add_executable(random_deaths random_deaths.cpp)
target_link_libraries(random_deaths PRIVATE mpi_abi rt)
target_compile_options(random_deaths PRIVATE -O1)
add_executable(resilient_heat ${PROJECT_SOURCE_DIR}/examples/resilient_heat.c)
target_link_libraries(resilient_heat PRIVATE mpi_abi m)
add_executable(silence silence.c)
target_link_libraries(silence PRIVATE mpi_abi)
verbena_command_test(fault.jobs jobs_test.Host)
verbena_command_test(fault.slurm jobs_test.Slurm WRAPPER ${PROJECT_SOURCE_DIR}/scripts/minislurm --nodes 3 -- LABELS slow)
verbena_command_test(fault.verbs jobs_test.Verbs LABELS lab)
