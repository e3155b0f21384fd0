# The generated headers and entry points, and libmpi_abi.

file(GLOB description CONFIGURE_DEPENDS src/api/spec/*.api src/api/spec/*.txt src/api/generator/*.py
     src/compat/*/*.txt)
set(headers ${PROJECT_BINARY_DIR}/include/mpi.h ${PROJECT_BINARY_DIR}/include/mpi_types.h
            ${PROJECT_BINARY_DIR}/include/mpi-ext.h ${PROJECT_BINARY_DIR}/include/mpif.h
            ${PROJECT_BINARY_DIR}/include/mpif-ext.h)
set(fortran_modules ${PROJECT_BINARY_DIR}/entries/modules.f90)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src/api/spec src/api/spec/*.api)
list(REMOVE_ITEM entries callbacks.api)
list(APPEND entries extension_callbacks.api fortran_bindings.api profile.api)
list(TRANSFORM entries REPLACE "(.*)\\.api" "${PROJECT_BINARY_DIR}/entries/\\1.inc")
foreach(layer mpich openmpi)
  foreach(file families.inc native.inc entries.inc symbols.inc fortran.inc modules.f90 include/mpi.h include/mpi_types.h
               include/mpi-ext.h include/mpi1/mpi.h)
    list(APPEND entries ${PROJECT_BINARY_DIR}/compat/${layer}/${file})
  endforeach()
endforeach()
add_custom_command(
  OUTPUT generated.stamp
  BYPRODUCTS ${headers} ${entries} ${fortran_modules} ${PROJECT_BINARY_DIR}/include/descriptors/mpif.h
             ${PROJECT_BINARY_DIR}/include/integer4/mpif.h ${PROJECT_BINARY_DIR}/include/mpi1/mpi.h
  COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/src/api/generator/generate.py
          ${PROJECT_SOURCE_DIR}/src/api/spec ${PROJECT_BINARY_DIR}
  COMMAND ${CMAKE_COMMAND} -E touch generated.stamp
  DEPENDS ${description}
  COMMENT "Generating the API"
  VERBATIM)
add_custom_target(generated DEPENDS generated.stamp)

# The GPU's kernels as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/memory/cuda/kernels.ptx)
file(READ src/memory/cuda/kernels.ptx ptx)
file(CONFIGURE OUTPUT entries/kernels.ptx.inc CONTENT "R\"ptx(@ptx@)ptx\"\n" @ONLY)

# Tests and verbena-info link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp netmod/*.cpp)
file(GLOB_RECURSE others CONFIGURE_DEPENDS src/tools/*.cpp src/fortran/*.cpp src/compat/*.cpp src/base/linkage/*.cpp)
list(REMOVE_ITEM sources ${others})
foreach(client PMI2 PMIX)
  if(NOT ${client})
    string(TOLOWER launcher_${client} name)
    list(FILTER sources EXCLUDE REGEX /${name}[^/]*$)
  endif()
endforeach()
add_library(verbena OBJECT ${sources})
add_dependencies(verbena generated)
set_target_properties(verbena PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                         VISIBILITY_INLINES_HIDDEN ON)
# Merging neighbouring fields into vector loads defeats store forwarding, which the message paths live on.
target_compile_options(verbena PRIVATE -fno-plt -ftls-model=initial-exec -fno-tree-slp-vectorize)
# Each folder is one unit, so a name that is local to a file must be unique in its folder. The files on the path
# of a short message stay apart, because GCC limits its inlining by the size of the unit. So does vectors.cpp,
# which includes itself.
set_target_properties(verbena PROPERTIES UNITY_BUILD ${UNITY} UNITY_BUILD_MODE GROUP)
# GCC takes a file of a unit for a header, and would warn of the local types in its coroutine frames.
target_compile_options(verbena PRIVATE $<$<AND:$<BOOL:${UNITY}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>)
foreach(source IN LISTS sources)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  if(NOT name MATCHES "^(netmod/(shm/|verbs/con(nection|text)\\.)|src/(protocol/|pt2pt/(incoming|operations)\\.|\
api/(pt2pt|one_sided|requests)\\.|coll/vectors\\.))")
    cmake_path(GET name PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
  endif()
endforeach()
set(common_headers <algorithm> <array> <atomic> <chrono> <coroutine> <deque> <functional> <map> <memory> <mutex>
                   <optional> <set> <span> <string> <vector> <filesystem> <fstream> <random> ${PROJECT_SOURCE_DIR}/src/base/format.hpp)
target_precompile_headers(verbena PRIVATE ${common_headers})
target_compile_definitions(verbena PUBLIC VERBENA_VERSION="${PROJECT_VERSION}"
                                          $<$<BOOL:${ASSERTIONS}>:VERBENA_ASSERTIONS>)
target_include_directories(verbena PUBLIC src . ${PROJECT_BINARY_DIR}/include)
target_include_directories(verbena SYSTEM PRIVATE ${PROJECT_BINARY_DIR} ${HWY_INCLUDE_DIR} ${descriptor_include})
target_link_libraries(verbena PUBLIC fmt::fmt PkgConfig::hwloc PkgConfig::ibverbs launchers_and_ucx Threads::Threads
                                     ${CMAKE_DL_LIBS})
set_source_files_properties(src/runtime/bootstrap/launcher_pmix.cpp PROPERTIES INCLUDE_DIRECTORIES "${pmix_INCLUDE_DIRS}")

# hide_cxx_runtime(TARGET): the library gets its own hidden copy of the C++ runtime and fmt. The loader keeps
# the first library of each name, so ours would otherwise take the place of a program's, or the reverse.
add_library(linkage STATIC src/base/linkage/fmt.cpp src/base/linkage/statics.cpp src/base/linkage/unwinder.cpp)
set_target_properties(linkage PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_link_libraries(linkage PRIVATE fmt::fmt-header-only ${CMAKE_DL_LIBS})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/base/linkage/unwinder.cpp)
file(STRINGS src/base/linkage/unwinder.cpp forwarded REGEX "^FORWARD")
list(TRANSFORM forwarded REPLACE "FORWARD.(.*)." "LINKER:--wrap=\\1")
target_link_options(linkage INTERFACE -static-libstdc++ -static-libgcc LINKER:--as-needed,--gc-sections ${forwarded}
                    LINKER:--undefined=__wrap__Unwind_Resume
                    LINKER:--wrap=__cxa_atexit,--undefined=__wrap___cxa_atexit)
function(hide_cxx_runtime target)
  if(NOT SANITIZE) # The sanitizers intercept the shared runtime.
    target_link_libraries(${target} PRIVATE linkage)
  endif()
endfunction()

add_library(mpi_abi SHARED)
hide_cxx_runtime(mpi_abi)
target_link_libraries(mpi_abi PRIVATE verbena)
target_include_directories(mpi_abi INTERFACE ${PROJECT_BINARY_DIR}/include)
set_target_properties(mpi_abi PROPERTIES SOVERSION 1)
# nodelete: the service thread and the exit handler outlive a dlclose.
# symbolic: its own calls of PMPI_ names must not reach a layer for another ABI, which has the same names.
target_link_options(mpi_abi PRIVATE LINKER:-z,nodelete,-Bsymbolic-functions
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

install(TARGETS mpi_abi LIBRARY DESTINATION lib COMPONENT minimal)
install(FILES ${headers} DESTINATION include)
