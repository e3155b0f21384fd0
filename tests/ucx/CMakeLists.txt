# `ctest -C ucx` runs the other folders' tests over TCP. These are samples: on conda-forge's UCX, which comes with
# UCC, and over the lab's RC queue pairs.
set(messages Transfer.*Size:Transfer.Truncation*:Matching.*Order*)
set(windows Data.Large*/created:Contention.NoUpdate*/created:Contention.Swaps*/created)
# UCX 1.13 drops all of Soft-RoCE's datagrams unless their GID goes unchecked.
set(over_rc VERBENA_NETMOD=ucx UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n)

verbena_test(ucx.rc.messages PROGRAM pt2pt_test RANKS 2 FILTER ${messages} ENV ${over_rc} LAB)
verbena_test(ucx.rc.windows PROGRAM rma_test RANKS 2 FILTER ${windows} ENV ${over_rc} LAB)
verbena_test(ucx.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Pages.* ENV ${over_rc} LAB)

verbena_test_program(ucx_test)
add_library(ucp_without_events MODULE without_events.c)
target_link_libraries(ucp_without_events PRIVATE launchers_and_ucx -Wl,--no-as-needed ${UCX_LIBRARY} ${CMAKE_DL_LIBS})
set_target_properties(ucp_without_events PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                                                    C_VISIBILITY_PRESET default)
add_dependencies(ucx_test ucp_without_events)
verbena_test(ucx.events PROGRAM ucx_test RANKS 1 FILTER Events.*)
verbena_test(ucx.without_events PROGRAM ucx_test RANKS 3 FILTER WithoutEvents.*
             ENV VERBENA_NETMOD=ucx VERBENA_UCX_LIBRARY=$<TARGET_FILE:ucp_without_events>)
set(too_large ${over_rc} UCX_RC_MAX_NUM_EPS=2)
verbena_test(ucx.size PROGRAM ucx_test RANKS 3 FILTER JobSize.Rules* ENV ${too_large} LAB)
verbena_test(ucx.users_size PROGRAM ucx_test RANKS 3 FILTER JobSize.Yields* ENV ${too_large} UCX_NUM_EPS=2 LAB)
# These look at the whole machine's queue pairs or packets.
set_tests_properties(ucx.size.3 ucx.users_size.3 PROPERTIES RUN_SERIAL ON)

if(EXISTS "${UCC_ROOT}/lib/libucp.so.0")
  set(newer VERBENA_UCX_LIBRARY=${UCC_ROOT}/lib/libucp.so.0 LD_PRELOAD=${UCC_ROOT}/lib/libibverbs.so.1)
  verbena_test(ucx.newer.rc.messages PROGRAM pt2pt_test RANKS 2 FILTER ${messages} ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.newer.rc.windows PROGRAM rma_test RANKS 2 FILTER ${windows} ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.newer.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Pages.* ENV ${over_rc} ${newer} LAB)
  verbena_test(ucx.ucc.rc.pages PROGRAM verbs_memory_test RANKS 2 FILTER Ucc.* LAB
               ENV ${over_rc} ${newer} VERBENA_NETMOD=shm,verbs VERBENA_UCC=on VERBENA_UCC_LIBRARY=${UCC_ROOT}/lib/libucc.so.1)
  set(two_rails ${over_rc} ${newer} UCX_NET_DEVICES=rxe0:1,rxe1:1)
  verbena_test(ucx.newer.rails PROGRAM ucx_test RANKS 2 FILTER Rails.Share* ENV ${two_rails} LAB)
  verbena_test(ucx.newer.users_rails PROGRAM ucx_test RANKS 2 FILTER Rails.Yield* ENV ${two_rails} UCX_MAX_RMA_RAILS=1 LAB)
  set_tests_properties(ucx.newer.rails.2 ucx.newer.users_rails.2 PROPERTIES RUN_SERIAL ON)
  verbena_test(ucx.newer.messages PROGRAM pt2pt_test RANKS 3 FILTER ${messages} ENV VERBENA_NETMOD=ucx ${newer})
  verbena_test(ucx.newer.windows PROGRAM rma_test RANKS 3 FILTER ${windows} ENV VERBENA_NETMOD=ucx ${newer})
endif()
