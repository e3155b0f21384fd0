verbena_test_program(memory_kind_test kind_test.cpp)
verbena_test(memory.kind PROGRAM memory_kind_test RANKS 1 2 3 LABELS memory)
verbena_test(memory.kind.nodes PROGRAM memory_kind_test RANKS 3 ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(memory.kind.verbs PROGRAM memory_kind_test RANKS 2 LAB)
