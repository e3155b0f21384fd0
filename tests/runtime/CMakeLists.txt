verbena_test_program(runtime_test node_map_test.cpp ../base/base_test.cpp ../base/biased_lock_test.cpp)
verbena_test(runtime PROGRAM runtime_test RANKS 1)
verbena_test(runtime.lock PROGRAM runtime_test RANKS 1 FILTER BiasedLock.* LABELS threads)

# A setting that cannot work stops the job with its cause.
function(refusal name pattern)
  verbena_test(runtime.${name} PROGRAM runtime_test RANKS 2 ENV ${ARGN})
  set_tests_properties(runtime.${name}.2 PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()
refusal(bad_number "VERBENA_CHANNELS is \"many\". set it to a whole number from 0 to 16" VERBENA_CHANNELS=many
        VERBENA_NETMOD=shm)
refusal(bad_netmod "VERBENA_NETMOD names \"tcp\"" VERBENA_NETMOD=shm,tcp)
refusal(no_netmod "needs UCX, because VERBENA_NETMOD is \"ucx\", but /absent.*VERBENA_UCX_LIBRARY" VERBENA_NETMOD=ucx
        VERBENA_UCX_LIBRARY=/absent)
refusal(misspelt "VERBENA_CHANELS is not a setting" VERBENA_CHANELS=2)
verbena_test(runtime.as_typed PROGRAM runtime_test RANKS 2 ENV "VERBENA_NETMOD= SHM , Verbs " VERBENA_CHANNELS=)

add_executable(fuzz_test fuzz_test.cpp)
target_link_libraries(fuzz_test PRIVATE verbena GTest::gtest_main)
target_compile_options(fuzz_test PRIVATE -O0)
add_dependencies(memory_tests fuzz_test)
add_test(NAME runtime.fuzz COMMAND fuzz_test --gtest_brief=1)
set_tests_properties(runtime.fuzz PROPERTIES LABELS memory)
