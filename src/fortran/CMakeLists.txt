# libverbena_fortran, with the modules mpi and mpi_f08.
add_library(verbena_fortran SHARED bindings.cpp ${fortran_modules})
add_dependencies(verbena_fortran generated)
set_target_properties(verbena_fortran PROPERTIES SOVERSION 1 INSTALL_RPATH $ORIGIN CXX_VISIBILITY_PRESET hidden
                                                 Fortran_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
target_include_directories(verbena_fortran PRIVATE ..)
target_include_directories(verbena_fortran SYSTEM PRIVATE ${PROJECT_BINARY_DIR} ${descriptor_include})
target_compile_options(verbena_fortran PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-plt -ftls-model=initial-exec>
                                               $<${gfortran}:-Wno-c-binding-type>
                                               $<$<COMPILE_LANG_AND_ID:Fortran,LLVMFlang>:-w>)
hide_cxx_runtime(verbena_fortran)
target_link_libraries(verbena_fortran PUBLIC mpi_abi)
target_link_options(verbena_fortran PRIVATE LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS verbena_fortran LIBRARY DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/include/mpi.mod ${PROJECT_BINARY_DIR}/include/mpi_f08.mod
              ${PROJECT_BINARY_DIR}/include/mpi_ext.mod ${PROJECT_BINARY_DIR}/include/mpi_f08_ext.mod
              ${PROJECT_BINARY_DIR}/include/verbena_types.mod DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/descriptors ${PROJECT_BINARY_DIR}/include/integer4 DESTINATION include)
