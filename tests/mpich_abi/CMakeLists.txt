verbena_command_test(mpich_abi mpich_abi_test WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback ENV PEERS=${PEERS})
# The test compiles this with MPICH's header. The linters and the compiler's warnings see it here.
add_library(mpich_user OBJECT user.c)
target_include_directories(mpich_user PRIVATE ${PROJECT_BINARY_DIR}/entries/mpich)
add_dependencies(mpich_user generated)
