verbena_test_program(rma_test)
set(host "-Threads.*:Nic*:Packed*:Cgroup.*:Neighbour.*")
verbena_test(rma PROGRAM rma_test RANKS 1 2 5 FILTER ${host} LABELS memory)
verbena_test(rma.neighbour PROGRAM rma_test RANKS 4 FILTER Neighbour.* ENV VERBENA_NETMOD=shm LABELS memory)
verbena_test(rma.single_copy PROGRAM rma_test RANKS 2 FILTER Data.*/created:Data.*/dynamic
             ENV VERBENA_NETMOD=shm VERBENA_SHM_SINGLE_COPY=on)
verbena_test(rma.two_copies PROGRAM rma_test RANKS 2 FILTER Data.*/created:Data.*/dynamic
             ENV VERBENA_NETMOD=shm VERBENA_SHM_SINGLE_COPY=off)
# Nodes with no device between them: handlers for the far ranks, shared memory for the near ones.
verbena_test(rma.nodes PROGRAM rma_test RANKS 4 FILTER ${host} ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(rma.packed PROGRAM rma_test RANKS 3 FILTER Packed*:Data.Patches*:Contention.Strided*
             ENV VERBENA_NETMOD=shm,ucx VERBENA_NODE_SPLIT=0,1 LABELS memory)
verbena_test(rma.small_queues PROGRAM rma_test RANKS 3 FILTER Data.Patches*/created
             ENV VERBENA_NETMOD=shm VERBENA_SHM_RING_SLOTS=2 VERBENA_SHM_POOL_SIZE=0)
# Nodes of consecutive ranks, between which the table of bounds travels in place.
verbena_test(rma.block_nodes PROGRAM rma_test RANKS 5 FILTER Bounds.* ENV VERBENA_NODE_SPLIT=0,0,1,2,2)
verbena_test(rma.threads PROGRAM rma_test RANKS 3 FILTER Threads.* ENV TEST_THREADS=1 LABELS threads)
verbena_test(rma.threads.nodes PROGRAM rma_test RANKS 3 FILTER Threads.* ENV TEST_THREADS=1 VERBENA_NODE_SPLIT=0,1
             LABELS threads)

verbena_test(rma.verbs PROGRAM rma_test RANKS 2
             FILTER "-Threads.*:Contention.*:Neighbour.*:*/locking:PackedBudget.*:Packed.*/allocated:Data.Patches*" LAB)
verbena_test(rma.verbs.packed PROGRAM rma_test RANKS 3
             FILTER Data.Patches*/created:Data.Patches*/dynamic:Contention.Strided*/allocated
             ENV VERBENA_VERBS_QUEUE_DEPTH=2 VERBENA_VERBS_RECEIVE_BUFFERS=8 VERBENA_VERBS_SEND_BUFFERS=2 LAB)
verbena_test(rma.verbs.contention PROGRAM rma_test RANKS 4
             FILTER "Contention.NoUpdate*:Contention.Swaps*/created:Contention.Locks*/created:Contention.AWide*/allocated:Sync.Lazy*/created"
             LAB)
verbena_test(rma.verbs.threads PROGRAM rma_test RANKS 2 FILTER "Threads.*/created:Threads.*/dynamic"
             ENV TEST_THREADS=1 VERBENA_VERBS_QUEUE_DEPTH=4 LAB)
verbena_test(rma.verbs.no_atomics PROGRAM rma_test RANKS 3
             FILTER "Contention.NoUpdate*:Contention.Locks*/allocated:Data.Large*/created:Data.Patches*/created:NicCosts.*"
             ENV VERBENA_VERBS_ATOMICS=off LAB)
verbena_test(rma.verbs.lossy PROGRAM rma_test RANKS 3 FILTER Contention.NoUpdate*/created ENV ${endless_retries} LAB LOSSY)
verbena_test(rma.verbs.least PROGRAM rma_test RANKS 2 FILTER Data.Large*/created:Contention.NoUpdate*/created
             ENV ${least_device} LAB)
# It counts all the lab's packets.
set_tests_properties(rma.verbs.2 PROPERTIES RUN_SERIAL ON)

foreach(example hash_table queue_lock)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(${example} PRIVATE mpi_abi)
  add_test(NAME rma.${example} COMMAND mpiexec -n 5 $<TARGET_FILE:${example}> 300)
  add_test(NAME rma.verbs.${example}
           COMMAND mpiexec -n 3 ${PROJECT_SOURCE_DIR}/tests/support/two-nodes $<TARGET_FILE:${example}> 20)
  set_tests_properties(rma.verbs.${example} PROPERTIES LABELS lab ENVIRONMENT VERBENA_NETMOD=shm,verbs)
endforeach()
