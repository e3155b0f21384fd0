verbena_test_program(io_test)
target_sources(io_test PRIVATE trace.cpp)
target_link_options(io_test PRIVATE LINKER:--wrap=pwrite,--wrap=open,--wrap=statfs,--wrap=fstatfs,--wrap=ioctl,--wrap=fgetxattr)
verbena_test(io PROGRAM io_test RANKS 1 2 5 LABELS memory)
verbena_test(io.nodes PROGRAM io_test RANKS 3 ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(io.background PROGRAM io_test RANKS 4 FILTER Background.*:Striping.*-*External32* LABELS threads
             ENV VERBENA_NODE_SPLIT=0,1)
verbena_test(io.verbs PROGRAM io_test RANKS 3 LAB
             FILTER Access.*Shared*:Views.Interleaved*:DeepTypes.*Messages*:Background.Collective*)

string(ASCII 239 187 191 byte_order_mark)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/romio-hints
     "${byte_order_mark}cb_buffer_size 1M\r\n\r\n# A comment\n\tROMIO_CB_READ \t Enable  # Another\ncb_nodes=4\nromio_cb_write disable")
verbena_test(io.hints_file PROGRAM io_test RANKS 2 FILTER SiteHints.* ENV ROMIO_HINTS=${CMAKE_CURRENT_BINARY_DIR}/romio-hints)

add_test(NAME io.nfs_mounts COMMAND ${PROJECT_SOURCE_DIR}/scripts/nfs-mounts true)
set_tests_properties(io.nfs_mounts PROPERTIES LABELS lab FIXTURES_SETUP nfs TIMEOUT 300)
verbena_test(io.nfs4 PROGRAM io_test RANKS 3 ENV TEST_NFS=4 LAB
             FILTER Consistency.*:Unshared.*:Access.Explicit*:Access.*Pointer*:Access.ARead*:*Sieving.*/0)
verbena_test(io.nfs3 PROGRAM io_test RANKS 2 ENV TEST_NFS=3 LAB
             FILTER Consistency.*:Unshared.*:Views.Interleaved*:*Sieving.*/0)
set_tests_properties(io.nfs4.3 io.nfs3.2 PROPERTIES FIXTURES_REQUIRED nfs)
