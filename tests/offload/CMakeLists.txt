verbena_test_program(offload_test)

# Without a device the steps are messages, which leaves all but the reads and the atomics to test.
set(always VERBENA_COLL_OFFLOAD=always)
verbena_test(offload.messages PROGRAM offload_test RANKS 2 5 FILTER Offload.* ENV ${always} VERBENA_NODE_SPLIT=0,1,0)
verbena_test(offload.stages PROGRAM offload_test RANKS 3 FILTER Stages.*
             ENV VERBENA_COLL_SHARED_AFTER=0 VERBENA_NODE_SPLIT=0,1,0 LABELS threads memory)
# The test that is left out looks at a buffer before its request has finished, which is a race on purpose.
verbena_test(offload.threads PROGRAM offload_test RANKS 3 FILTER Offload.*:Threads.*-*AMebibyte*
             ENV ${always} TEST_THREADS=1 LABELS threads)
verbena_test(offload.forms PROGRAM coll_test RANKS 6 FILTER Forms.Within*:Algorithms.Long*
             ENV ${always} VERBENA_NODE_SPLIT=0,1,0,2,0)

verbena_test(offload.verbs PROGRAM offload_test RANKS 3 FILTER Offload.*:Lab.* LAB)
verbena_test(offload.verbs PROGRAM offload_test RANKS 2 FILTER Offload.Results* LAB ENV VERBENA_VERBS_MAX_TRANSFER=5000)
verbena_test(offload.three_nodes PROGRAM offload_test RANKS 5 FILTER Offload.Results*:Offload.*Barrier*:Atomics.* LAB
             ENV VERBENA_NODE_SPLIT=0,1,0,2,0 VERBENA_COLL_SHARED_AFTER=0)
verbena_test(offload.no_atomics PROGRAM offload_test RANKS 3 FILTER Offload.*Barrier*:NoAtomics.* LAB
             ENV VERBENA_NODE_SPLIT=0,1,2 VERBENA_VERBS_ATOMICS=off)
verbena_test(offload.unregistered PROGRAM offload_test RANKS 3 FILTER Unregistered.* LAB)
