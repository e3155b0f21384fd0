verbena_test_program(topo_test)
verbena_test(topo PROGRAM topo_test RANKS 1 6 7 FILTER -Hardware.*)
verbena_test(topo.hardware PROGRAM topo_test RANKS 3 FILTER Hardware.* ENV VERBENA_NETMOD=shm)
verbena_test(topo.verbs PROGRAM topo_test RANKS 3 FILTER DistributedGraph.* LAB)
