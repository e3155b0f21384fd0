verbena_test_program(fabric_test)

set(multicast VERBENA_COLL_BCAST=multicast VERBENA_NODE_SPLIT=0,1,2,3,0)
verbena_test(fabric.no_device PROGRAM fabric_test RANKS 5 FILTER NoDevice.* ENV ${multicast} VERBENA_NETMOD=shm)
# The short timeout is for the reliable messages that netem drops.
verbena_test(fabric.multicast PROGRAM fabric_test RANKS 5 FILTER Multicast.* LAB
             ENV ${multicast} VERBENA_VERBS_ACK_TIMEOUT=16 VERBENA_VERBS_MAX_TRANSFER=4K)
set_tests_properties(fabric.multicast.5 PROPERTIES RUN_SERIAL ON)

# scripts/test installs UCC and names its folder in UCC_ROOT.
find_library(UCC_LIBRARY ucc HINTS ${UCC_ROOT}/lib)
find_path(UCC_INCLUDE_DIR ucc/api/ucc.h HINTS ${UCC_ROOT}/include)
if(NOT UCC_LIBRARY OR NOT UCC_INCLUDE_DIR)
  add_test(NAME fabric.ucc_is_installed COMMAND sh -c "echo 'no UCC: scripts/test host installs it with micromamba' && false")
  label_test(fabric.ucc_is_installed "")
  return()
endif()

target_sources(fabric_test PRIVATE ucc_abi.cpp)
set_source_files_properties(ucc_abi.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${UCC_INCLUDE_DIR}")

set(ucc VERBENA_UCC=on VERBENA_UCC_LIBRARY=${UCC_LIBRARY} VERBENA_NETMOD=shm VERBENA_NODE_SPLIT=0,1,2,3,0,2,0
        UCX_TLS=self,sm UCX_NET_DEVICES=lo)
verbena_test(fabric.ucc PROGRAM fabric_test RANKS 2 7 FILTER Ucc.* ENV ${ucc})
verbena_test(fabric.ucc_locked PROGRAM fabric_test RANKS 3 FILTER Ucc.* ENV ${ucc} TEST_THREADS=1)
verbena_test(fabric.ucc_setup PROGRAM fabric_test RANKS 3 FILTER Setup.* ENV ${ucc})
verbena_test(fabric.ucc_background PROGRAM fabric_test RANKS 5 FILTER Ucc.*:Background.* ENV ${ucc} VERBENA_COLL_OFFLOAD=always)
verbena_test(fabric.ucc_verbs PROGRAM fabric_test RANKS 3 FILTER Background.* LAB
             ENV ${ucc} VERBENA_NETMOD=shm,verbs VERBENA_NODE_SPLIT=0,1,2)
foreach(case AllDecline OneKindIsDeclined OneRankDeclines OneRankLacksIt OneRankHasNoTransport AutoWantsASwitch
             AllDeclinePosts OneRankDeclinesAPost OneRankHasNoThreads)
  verbena_test(fabric.ucc_${case} PROGRAM fabric_test RANKS 5 FILTER Fallback.${case} ENV ${ucc})
endforeach()
