verbena_test_program(io_test)
verbena_test(io PROGRAM io_test RANKS 1 2 5 LABELS memory)
verbena_test(io.nodes PROGRAM io_test RANKS 3 ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(io.verbs PROGRAM io_test RANKS 3 FILTER Access.*Shared*:Views.Interleaved*:DeepTypes.*Messages* LAB)

add_test(NAME io.nfs_mounts COMMAND ${PROJECT_SOURCE_DIR}/scripts/nfs-mounts true)
set_tests_properties(io.nfs_mounts PROPERTIES LABELS lab FIXTURES_SETUP nfs TIMEOUT 300)
verbena_test(io.nfs4 PROGRAM io_test RANKS 3 ENV TEST_NFS=4 LAB
             FILTER Consistency.*:Unshared.*:Access.Explicit*:Access.*Pointer*:Access.ARead*)
verbena_test(io.nfs3 PROGRAM io_test RANKS 2 ENV TEST_NFS=3 LAB
             FILTER Consistency.*:Unshared.*:Views.Interleaved*)
set_tests_properties(io.nfs4.3 io.nfs3.2 PROPERTIES FIXTURES_REQUIRED nfs)
