foreach(case Mpich OpenMpi Choosing)
  string(TOLOWER ${case} name)
  verbena_command_test(compat.${name} compat_test.${case} WRAPPER ${PROJECT_SOURCE_DIR}/tests/support/loopback
                       ENV PEERS=${PEERS})
endforeach()
verbena_command_test(mpi1 mpi1_test)

# The tests compile these with other headers. The linters and the compiler's warnings see them here.
add_library(compat_user OBJECT user.c)
target_include_directories(compat_user PRIVATE ${PROJECT_BINARY_DIR}/compat/mpich/include)
add_library(mpi1_user OBJECT mpi1.c)
target_link_libraries(mpi1_user PRIVATE verbena_mpi1)
add_dependencies(compat_user generated)
