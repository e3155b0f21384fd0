# The netmod by itself, with no MPI above it. Suites whose names start with Lab need its two devices.
add_executable(verbs_netmod_test addressing_test.cpp connect_test.cpp footprint_test.cpp pool_test.cpp
                                 recovery_test.cpp registry_test.cpp scale_test.cpp transfer_test.cpp watch_test.cpp)
target_link_libraries(verbs_netmod_test PRIVATE verbena GTest::gtest_main)
target_include_directories(verbs_netmod_test PRIVATE ..)
target_compile_options(verbs_netmod_test PRIVATE -O0)
set_source_files_properties(pool_test.cpp PROPERTIES COMPILE_OPTIONS -O1) # It simulates millions of events.
add_test(NAME verbs.addressing COMMAND verbs_netmod_test --gtest_brief=1 --gtest_filter=-Lab*:LargeJob.*)
add_test(NAME verbs.netmod COMMAND verbs_netmod_test --gtest_brief=1 --gtest_filter=Lab*:Watch.*:MemoryMap.*-LabRecovery.*:LabLostAnswers.*)
add_test(NAME verbs.recovery COMMAND verbs_netmod_test --gtest_filter=LabRecovery.*:LabLostAnswers.*)
add_test(NAME verbs.footprint COMMAND verbs_netmod_test --gtest_filter=LargeJob.*)
set_tests_properties(verbs.footprint PROPERTIES LABELS lab TIMEOUT 300)
# Serial, because they disturb the lab's network.
set_tests_properties(verbs.netmod verbs.recovery PROPERTIES LABELS lab TIMEOUT 300 RUN_SERIAL ON)

verbena_test_program(verbs_memory_test registration_test.cpp memory_test.cpp pages_test.cpp)
verbena_test(pages PROGRAM verbs_memory_test RANKS 2 FILTER Pages.* ENV VERBENA_COLL_OFFLOAD=always VERBENA_NODE_SPLIT=0,1)
verbena_test(verbs.cached PROGRAM verbs_memory_test RANKS 2 LAB FILTER Memory.*:Blocks.*:Pages.*:LongLived.ABlock*:Settings.*)
verbena_test(verbs.uncached PROGRAM verbs_memory_test RANKS 2 LAB FILTER Memory.*:Pages.OfAWindow*
             ENV VERBENA_REGISTRATION_CACHE=off VERBENA_EAGER_LIMIT=8K)
verbena_test(verbs.no_userfaultfd PROGRAM verbs_memory_test RANKS 2 LAB
             FILTER Memory.*:Pages.May*:LongLived.*:Uncached.* ENV TEST_DENY=userfaultfd VERBENA_EAGER_LIMIT=8K)
verbena_test(verbs.two_caches PROGRAM verbs_memory_test RANKS 2 LAB FILTER TwoAdapters.*:Settings.Relaxed*
             ENV TEST_DENY=memlock8 TEST_ALL_DEVICES=1 VERBENA_VERBS_RELAXED_ORDERING=on)
verbena_test(verbs.low_memlock PROGRAM verbs_memory_test RANKS 2 LAB FILTER LowMemlock.* ENV TEST_DENY=memlock)

# One has a read-only table of imports and a fixed address; the other binds lazily.
add_executable(shared_library shared_library.c)
target_link_options(shared_library PRIVATE -no-pie LINKER:-z,now,-z,relro)
add_library(shared_library_module MODULE shared_library.c)
target_link_options(shared_library_module PRIVATE LINKER:-z,lazy)
foreach(target shared_library shared_library_module)
  target_link_libraries(${target} PRIVATE mpi_abi)
endforeach()
add_executable(load_module load_module.c)
target_link_libraries(load_module PRIVATE ${CMAKE_DL_LIBS})
verbena_test(verbs.linked PROGRAM shared_library RANKS 2 LAB)
verbena_test(verbs.dlopened PROGRAM load_module ARGUMENTS $<TARGET_FILE:shared_library_module> RANKS 2 LAB)

verbena_test_program(verbs_costs_test costs_test.cpp)
verbena_test(verbs.costs PROGRAM verbs_costs_test RANKS 2 LAB)
# Serial, because it reads the devices' packet counters.
set_tests_properties(verbs.costs.2 PROPERTIES RUN_SERIAL ON)

verbena_test_program(verbs_bound_test bound_test.cpp)
foreach(bound 2 4)
  set(bounded VERBENA_VERBS_MAX_CONNECTIONS=${bound} VERBENA_NETMOD=verbs VERBENA_OVERSUBSCRIBED=1)
  verbena_test(verbs.bound${bound} PROGRAM verbs_bound_test RANKS 16 LAB FILTER Bound.* ENV ${bounded})
  verbena_test(verbs.bound${bound}.lossy PROGRAM verbs_bound_test RANKS 16 LAB LOSSY FILTER Bound.*
               ENV ${bounded} VERBENA_VERBS_ACK_TIMEOUT=16)
endforeach()
set(bounded VERBENA_VERBS_MAX_CONNECTIONS=2 VERBENA_NETMOD=verbs VERBENA_OVERSUBSCRIBED=1)
verbena_test(verbs.bound2.rdmacm PROGRAM verbs_bound_test RANKS 5 LAB ENV ${bounded} VERBENA_VERBS_CONNECT=rdmacm)
verbena_test(verbs.bound2.threads PROGRAM verbs_bound_test RANKS 5 LAB
             ENV ${bounded} TEST_THREADS=1 TEST_ALL_DEVICES=1 VERBENA_VERBS_STRIPE_SIZE=16K)
verbena_test(verbs.computing PROGRAM verbs_bound_test RANKS 5 LAB FILTER Computing.* ENV ${bounded})

verbena_command_test(verbs.ports ports_test.Choice LABELS lab)
if(EXISTS "${UCC_ROOT}/lib/libucc.so.1")
  set(ucc VERBENA_UCC_LIBRARY=${UCC_ROOT}/lib/libucc.so.1)
endif()
verbena_command_test(verbs.check ports_test.Check ENV ${ucc} LABELS lab)
verbena_test_program(verbs_outage_test outage_test.cpp)
verbena_command_test(verbs.failover failover_test.SeveralRails LABELS lab)
verbena_command_test(verbs.outage failover_test.OneRail LABELS lab)
# Serial, because they add devices to the lab.
set_tests_properties(verbs.ports verbs.check verbs.failover verbs.outage PROPERTIES RUN_SERIAL ON)
