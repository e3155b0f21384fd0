# What the build needs from the system. docs/administration.md lists the versions.

find_package(PkgConfig REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS}) # Before glibc 2.34 these are libraries of their own.
find_package(fmt 9 REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs>=1.13 librdmacm) # That of rdma-core 35.
find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED) # Headers only; src/coll/vectors.cpp says why.

# UCX and PMIx are loaded at run time. Their folders get into the run path, so that the loader finds these copies.
add_library(launchers_and_ucx INTERFACE)
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h REQUIRED)
find_library(UCX_LIBRARY ucp REQUIRED)
cmake_path(GET UCX_LIBRARY PARENT_PATH ucx_folder)
target_include_directories(launchers_and_ucx SYSTEM INTERFACE ${UCX_INCLUDE_DIR})
target_link_directories(launchers_and_ucx INTERFACE ${ucx_folder})

if(PMIX)
  pkg_check_modules(pmix pmix)
  if(NOT pmix_FOUND)
    message(FATAL_ERROR "PMIx was not found; add its prefix to CMAKE_PREFIX_PATH, or build with -DPMIX=OFF")
  endif()
  target_link_directories(launchers_and_ucx INTERFACE ${pmix_LIBRARY_DIRS})
else()
  target_compile_definitions(launchers_and_ucx INTERFACE VERBENA_WITHOUT_PMIX)
endif()

if(PMI2)
  find_library(PMI2_LIBRARY pmi2)
  find_path(PMI2_INCLUDE_DIR slurm/pmi2.h)
  if(NOT PMI2_LIBRARY OR NOT PMI2_INCLUDE_DIR)
    message(FATAL_ERROR "Slurm's libpmi2 was not found; add its prefix to CMAKE_PREFIX_PATH, or build with -DPMI2=OFF")
  endif()
  target_include_directories(launchers_and_ucx SYSTEM INTERFACE ${PMI2_INCLUDE_DIR})
  target_link_libraries(launchers_and_ucx INTERFACE ${PMI2_LIBRARY})
else()
  target_compile_definitions(launchers_and_ucx INTERFACE VERBENA_WITHOUT_PMI2)
endif()

# Only this header is wanted from the Fortran compiler's folder. Each compiler has descriptors of its own.
file(REAL_PATH ${CMAKE_Fortran_COMPILER} fortran_compiler)
cmake_path(GET fortran_compiler PARENT_PATH fortran_folder)
find_file(DESCRIPTOR_HEADER ISO_Fortran_binding.h
          HINTS ${fortran_folder}/../include/flang ${CMAKE_Fortran_IMPLICIT_INCLUDE_DIRECTORIES}
                ${CMAKE_Fortran_IMPLICIT_LINK_DIRECTORIES}
          PATH_SUFFIXES include NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(descriptor_include ${PROJECT_BINARY_DIR}/descriptor)
file(COPY ${DESCRIPTOR_HEADER} DESTINATION ${descriptor_include})

# Shared structures are laid out by the cache line, which the compiler must know.
if(NOT CACHE_LINE)
  if(NOT CMAKE_CROSSCOMPILING)
    execute_process(COMMAND getconf LEVEL1_DCACHE_LINESIZE OUTPUT_VARIABLE CACHE_LINE OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  if(NOT CACHE_LINE GREATER 64)
    set(CACHE_LINE 64)
  endif()
endif()
if(NOT CACHE_LINE MATCHES "^(64|128|256)$")
  message(FATAL_ERROR "CACHE_LINE is ${CACHE_LINE}; give 64, 128 or 256")
endif()
add_compile_definitions($<$<COMPILE_LANGUAGE:CXX>:VERBENA_CACHE_LINE=${CACHE_LINE}>)
