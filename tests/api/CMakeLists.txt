verbena_test_program(api_test)
verbena_test(api PROGRAM api_test RANKS 2)
