# These start and end MPI themselves, so each has a job of its own.
add_executable(lifetime_test lifetime_test.cpp ending_test.cpp)
target_link_libraries(lifetime_test PRIVATE verbena GTest::gtest_main)
target_include_directories(lifetime_test PRIVATE ..)
target_compile_options(lifetime_test PRIVATE -O0)
add_dependencies(lifetime_test mpiexec)

foreach(case World SessionsAlone SessionsAroundTheWorld)
  verbena_test(session.${case} PROGRAM lifetime_test RANKS 3 FILTER Lifetime.${case} LABELS threads)
endforeach()
verbena_test(session.verbs PROGRAM lifetime_test RANKS 3 FILTER Lifetime.SessionsAroundTheWorld LAB)
foreach(case Finalize Sessions SessionAroundTheWorld Spawned HandlerFinalizes HandlerStartsASession)
  verbena_test(ending.${case} PROGRAM lifetime_test RANKS 3 FILTER Ending.${case} LABELS memory)
endforeach()
foreach(case Finalize Sessions HandlerFinalizes)
  verbena_test(ending.verbs.${case} PROGRAM lifetime_test RANKS 2 FILTER Ending.${case} LAB)
endforeach()
set(throttling VERBENA_UNEXPECTED_LIMIT=4K)
verbena_test(session.departure PROGRAM lifetime_test RANKS 2 FILTER Departure.AfterALaterSession ENV ${throttling})
verbena_test(session.departure.verbs PROGRAM lifetime_test RANKS 2 FILTER Departure.AfterALaterSession
             ENV ${throttling} VERBENA_VERBS_ACK_TIMEOUT=15 LAB)
verbena_command_test(session.slurm slurm_end_test WRAPPER ${PROJECT_SOURCE_DIR}/scripts/minislurm --nodes 3 --)
add_test(NAME session.fatal COMMAND lifetime_test --gtest_filter=FatalDeathTest.*)
record_calls(session.fatal lifetime_test)

verbena_test_program(processes_test processes_test.cpp peers_test.cpp)
set_source_files_properties(peers_test.cpp PROPERTIES COMPILE_DEFINITIONS SUPPORT="${PROJECT_SOURCE_DIR}/tests/support")
# Spawning looks for mpiexec beside the library's folder, which here is the program's.
set_target_properties(processes_test lifetime_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
verbena_test(session.processes PROGRAM processes_test RANKS 1 3 FILTER Processes.* LABELS memory
             ENV VERBENA_NAME_DIRECTORY=${CMAKE_CURRENT_BINARY_DIR}/names)
verbena_test(session.peers PROGRAM processes_test RANKS 2 FILTER Peers.* ENV VERBENA_NETMOD=shm LABELS memory threads)
verbena_test(session.peers.departed PROGRAM processes_test RANKS 1 FILTER Departed.*)
verbena_test(session.peers.disconnected PROGRAM processes_test RANKS 3 FILTER Disconnected.*)
verbena_test(session.peers.apart PROGRAM processes_test RANKS 2 FILTER Apart.* ENV VERBENA_NETMOD=shm LABELS memory)
verbena_test(session.peers.verbs PROGRAM processes_test RANKS 2 FILTER TwoNodes.* LAB)
verbena_test(session.peers.rdmacm PROGRAM processes_test RANKS 2 FILTER TwoNodes.* LAB ENV VERBENA_VERBS_CONNECT=rdmacm)
verbena_test(session.peers.late_verbs PROGRAM processes_test RANKS 2 FILTER OneNodeEach.* LABELS lab
             ENV VERBENA_NETMOD=shm,verbs VERBENA_DEVICE=rxe0)
verbena_test(session.peers.separate_fabrics PROGRAM processes_test RANKS 2 FILTER SeparateFabrics.* LABELS lab
             ENV VERBENA_NETMOD=shm,verbs VERBENA_DEVICE=rxe0)
set_tests_properties(session.peers.separate_fabrics.2 PROPERTIES RUN_SERIAL ON)
verbena_test(session.finished_child PROGRAM processes_test RANKS 1 FILTER Throttled.* ENV ${throttling})
verbena_test(session.finished_parent PROGRAM processes_test RANKS 1 FILTER Outlived.*)
verbena_test(session.strangers PROGRAM processes_test RANKS 1 FILTER Strangers.*-Strangers.DoNoHarm*)
# It takes every descriptor, so no other test's callers may still be queued at the process's own listener.
verbena_test(session.strangers.no_descriptor PROGRAM processes_test RANKS 1 FILTER Strangers.DoNoHarm*)
verbena_test(session.strangers.ucx PROGRAM processes_test RANKS 2 FILTER UcxOverTcp.* ENV VERBENA_NETMOD=ucx)
verbena_test(session.impatient PROGRAM processes_test RANKS 1 FILTER Impatient.*
             ENV VERBENA_CONNECT_TIMEOUT=1 VERBENA_TCP_INTERFACE=lo)
