# The layers for other libraries' ABIs. Each is this folder's sources with those of its own folder, and an empty
# library that needs it for each name under which programs ask for the other library.
add_library(trampolines OBJECT trampolines.cpp)
target_include_directories(trampolines PRIVATE ..)
set_target_properties(trampolines PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
file(CONFIGURE OUTPUT empty.c CONTENT "")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/compat)

# add_layer(NAME FOLDER SONAME...): FOLDER, under lib, gets the empty libraries.
function(add_layer name folder)
  set(generated ${PROJECT_BINARY_DIR}/compat/${name})
  set(layer verbena_${name})
  # These sit on top of the layer's C entry points, and see the other library's types.
  add_library(${name}_callers OBJECT calls.cpp ${name}/fortran.cpp ${name}/symbols.cpp ../mpi1/procedures.c)
  target_include_directories(${name}_callers PRIVATE ${generated}/include)
  add_library(${layer} SHARED entries.cpp ${generated}/modules.f90)
  foreach(target ${name}_callers ${layer})
    add_dependencies(${target} generated)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
    target_include_directories(${target} PRIVATE .. ${name})
    target_include_directories(${target} SYSTEM PRIVATE ${generated} ${PROJECT_BINARY_DIR} ${descriptor_include})
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:CXX>:-fno-plt -ftls-model=initial-exec -fno-tree-slp-vectorize -Wno-cast-function-type>)
  endforeach()
  set_target_properties(${layer} PROPERTIES INSTALL_RPATH $ORIGIN
                                            Fortran_MODULE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  hide_cxx_runtime(${layer})
  target_link_libraries(${layer} PRIVATE ${name}_callers trampolines mpi_abi ${CMAKE_DL_LIBS})
  target_link_options(${layer} PRIVATE LINKER:--as-needed,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  install(TARGETS ${layer} LIBRARY DESTINATION lib)

  # Their files have other names, so that only what is meant to finds them. lib/compat has links under the real names.
  foreach(soname IN LISTS ARGN)
    set(target as_${soname})
    add_library(${target} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
    set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" NO_SONAME ON INSTALL_RPATH $ORIGIN/..
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder})
    target_link_libraries(${target} PRIVATE ${layer})
    target_link_options(${target} PRIVATE LINKER:--no-as-needed,-soname,${soname})
    install(TARGETS ${target} LIBRARY DESTINATION lib/${folder})
    file(CREATE_LINK ../${folder}/${target} ${PROJECT_BINARY_DIR}/lib/compat/${soname} SYMBOLIC)
  endforeach()
endfunction()

add_layer(mpich verbena libmpi.so.12 libmpi.so.0 libmpich.so.12 libmpifort.so.12 libmpifort.so.0 libmpichfort.so.12)
add_layer(openmpi verbena-openmpi libmpi.so.40 libmpi_mpifh.so.40 libmpi_usempi.so.40 libmpi_usempi_ignore_tkr.so.40
          libmpi_usempif08.so.40)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/compat DESTINATION lib)
