# libverbena_mpi1 is static, so that a program which uses it still needs only the standard ABI's library.
add_library(verbena_mpi1 STATIC procedures.c)
add_dependencies(verbena_mpi1 generated)
set_target_properties(verbena_mpi1 PROPERTIES POSITION_INDEPENDENT_CODE ON
                                              ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(verbena_mpi1 PUBLIC ${PROJECT_BINARY_DIR}/include/mpi1 ${PROJECT_BINARY_DIR}/include)
# The wrappers link it wherever they link libmpi_abi.
add_dependencies(mpi_abi verbena_mpi1)

install(TARGETS verbena_mpi1 ARCHIVE DESTINATION lib)
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/mpi1 DESTINATION include)
