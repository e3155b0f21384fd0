verbena_test_program(io_test)
verbena_test(io PROGRAM io_test RANKS 1 2 5 LABELS memory)
verbena_test(io.nodes PROGRAM io_test RANKS 3 ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(io.verbs PROGRAM io_test RANKS 3 FILTER Access.*Shared*:Views.Interleaved* LAB)
