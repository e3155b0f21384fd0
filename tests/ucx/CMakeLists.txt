# `ctest -C ucx` runs the other folders' tests over TCP. These are samples: on conda-forge's UCX, which comes with
# UCC, and over the lab's RC queue pairs.
set(messages Transfer.*Size:Transfer.Truncation*:Matching.*Order*)
set(windows Data.Large*/created:Contention.NoUpdate*/created:Contention.Swaps*/created)
# UCX 1.13 drops all of Soft-RoCE's datagrams unless their GID goes unchecked.
set(over_rc VERBENA_NETMOD=ucx UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n)

verbena_test(ucx.rc.messages PROGRAM pt2pt_test RANKS 2 FILTER ${messages} ENV ${over_rc} LAB)
verbena_test(ucx.rc.windows PROGRAM rma_test RANKS 2 FILTER ${windows} ENV ${over_rc} LAB)
verbena_test(ucx.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Pages.* ENV ${over_rc} LAB)
if(EXISTS "${UCC_ROOT}/lib/libucp.so.0")
  set(newer VERBENA_UCX_LIBRARY=${UCC_ROOT}/lib/libucp.so.0 LD_PRELOAD=${UCC_ROOT}/lib/libibverbs.so.1)
  verbena_test(ucx.newer.rc.messages PROGRAM pt2pt_test RANKS 2 FILTER ${messages} ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.newer.rc.windows PROGRAM rma_test RANKS 2 FILTER ${windows} ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.newer.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Pages.* ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.ucc.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Ucc.* LAB
               ENV ${over_rc} ${newer} VERBENA_NETMOD=shm,verbs VERBENA_UCC=on VERBENA_UCC_LIBRARY=${UCC_ROOT}/lib/libucc.so.1)
  verbena_test(ucx.newer.messages PROGRAM pt2pt_test RANKS 3 FILTER ${messages} ENV VERBENA_NETMOD=ucx ${newer})
  verbena_test(ucx.newer.windows PROGRAM rma_test RANKS 3 FILTER ${windows} ENV VERBENA_NETMOD=ucx ${newer})
endif()
