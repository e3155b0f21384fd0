verbena_test_program(pt2pt_test)
target_compile_options(pt2pt_test PRIVATE -Wno-dangling-else)

set(special Model.*:Large.*:Threads.*:Channels.*:Throttle.*:Flood.*:Exhaustion.*:Bursts.*:Shm.*:Chunks.*:Striping.*)
string(APPEND special :Neighbour.*:FullNode.*)
set(ordinary -${special}:Verbs.*)
set(tiny VERBENA_SHM_RING_SLOTS=2 VERBENA_SHM_POOL_SIZE=0)
verbena_test(pt2pt PROGRAM pt2pt_test RANKS 1 2 5 FILTER ${ordinary} LABELS memory)
verbena_test(pt2pt.tiny_queues PROGRAM pt2pt_test RANKS 3 FILTER ${ordinary} ENV ${tiny})
verbena_test(pt2pt.streaming PROGRAM pt2pt_test RANKS 2 FILTER Transfer.* ENV VERBENA_SHM_STREAMING=on)
verbena_test(pt2pt.shared_memory PROGRAM pt2pt_test RANKS 2 7 FILTER Chunks.* ENV VERBENA_NETMOD=shm LABELS memory)
verbena_test(pt2pt.neighbour PROGRAM pt2pt_test RANKS 2 3 FILTER Neighbour.* ENV VERBENA_NETMOD=shm LABELS memory)
verbena_test(pt2pt.neighbour.threads PROGRAM pt2pt_test RANKS 2 FILTER Neighbour.NoReceive*:Neighbour.ASender*
             ENV VERBENA_NETMOD=shm VERBENA_SHM_SINGLE_COPY=off LABELS threads)
verbena_test(pt2pt.single_copy PROGRAM pt2pt_test RANKS 2 FILTER Transfer.*
             ENV VERBENA_NETMOD=shm VERBENA_SHM_SINGLE_COPY=on VERBENA_EAGER_LIMIT=8K)
verbena_test(pt2pt.full_node PROGRAM pt2pt_test RANKS 67 FILTER FullNode.* ENV VERBENA_NETMOD=shm)
verbena_test(pt2pt.no_eager PROGRAM pt2pt_test RANKS 3 FILTER Transfer.*Size:Matching.*Order*
             ENV VERBENA_EAGER_LIMIT=0)
verbena_test(pt2pt.model PROGRAM pt2pt_test RANKS 1 FILTER Model.*)
verbena_test(pt2pt.large PROGRAM pt2pt_test RANKS 2 FILTER Large.*)
verbena_test(pt2pt.throttle PROGRAM pt2pt_test RANKS 3 FILTER Throttle.*:Shm.*
             ENV VERBENA_UNEXPECTED_LIMIT=256K VERBENA_OVERSUBSCRIBED=1)
verbena_test(pt2pt.flood PROGRAM pt2pt_test RANKS 2 3 FILTER Flood.* ENV VERBENA_UNEXPECTED_LIMIT=1M LABELS memory)
verbena_test(pt2pt.exhaustion PROGRAM pt2pt_test RANKS 2 FILTER Exhaustion.* ENV TEST_THREADS=1)
verbena_test(pt2pt.bursts PROGRAM pt2pt_test RANKS 2 FILTER Bursts.* ENV VERBENA_NETMOD=shm)
verbena_test(pt2pt.channels PROGRAM pt2pt_test RANKS 1 FILTER Channels.* ENV TEST_THREADS=1)
verbena_test(pt2pt.threads PROGRAM pt2pt_test RANKS 1 3 FILTER Threads.* ENV TEST_THREADS=1 LABELS threads)
verbena_test(pt2pt.threads_two_channels PROGRAM pt2pt_test RANKS 2 FILTER Threads.*
             ENV TEST_THREADS=1 VERBENA_CHANNELS=2 ${tiny} LABELS threads)

verbena_test(pt2pt.verbs PROGRAM pt2pt_test RANKS 2 5 FILTER -${special} LAB)
verbena_test(pt2pt.verbs_flood PROGRAM pt2pt_test RANKS 2 FILTER Flood.* ENV VERBENA_UNEXPECTED_LIMIT=1M LAB)
verbena_test(pt2pt.verbs_threads PROGRAM pt2pt_test RANKS 2 FILTER Threads.*:Throttle.*
             ENV TEST_THREADS=1 VERBENA_UNEXPECTED_LIMIT=256K LAB)
set(sample Transfer.Nonblocking*:Matching.*Order*)
verbena_test(pt2pt.verbs_least PROGRAM pt2pt_test RANKS 2 FILTER ${sample} ENV ${least_device} LAB)
verbena_test(pt2pt.verbs_rdmacm PROGRAM pt2pt_test RANKS 4 FILTER ${sample} ENV VERBENA_VERBS_CONNECT=rdmacm LAB)
verbena_test(pt2pt.verbs_striped PROGRAM pt2pt_test RANKS 2 FILTER Striping.*:${sample}
             ENV TEST_ALL_DEVICES=1 VERBENA_VERBS_STRIPE_SIZE=16K LAB)
