cmake_minimum_required(VERSION 3.22)
project(Verbena VERSION 0.1.0 LANGUAGES C CXX Fortran)

option(BUILD_TESTING "Build the tests, which need GoogleTest" OFF)
option(WERROR "Treat compiler warnings as errors" OFF)
option(ASSERTIONS "Check the library's own invariants, which is slower" OFF)
option(UNITY "Compile the files of a folder as one, which halves the time of a whole build" ON)
set(SANITIZE "" CACHE STRING "Sanitizers to build with, such as thread or address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Release flags" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The build tree is laid out like an installation, so its wrappers work in place.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_options(-Wall -Wextra $<$<COMPILE_LANGUAGE:C,CXX>:-Wno-missing-field-initializers> $<$<BOOL:${WERROR}>:-Werror>)
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED) # Headers only; src/coll/vectors.cpp says why.
find_library(PMI2_LIBRARY pmi2 REQUIRED)
find_path(PMI2_INCLUDE_DIR slurm/pmi2.h REQUIRED)
pkg_check_modules(pmix REQUIRED pmix) # Headers only: the library is loaded at run time.
# Only this header is wanted from the Fortran compiler's folder.
find_file(DESCRIPTOR_HEADER ISO_Fortran_binding.h HINTS ${CMAKE_Fortran_IMPLICIT_INCLUDE_DIRECTORIES} ${CMAKE_Fortran_IMPLICIT_LINK_DIRECTORIES}
          PATH_SUFFIXES include REQUIRED)
set(descriptor_include ${PROJECT_BINARY_DIR}/descriptor)
file(COPY ${DESCRIPTOR_HEADER} DESTINATION ${descriptor_include})

include(cmake/library.cmake)
add_subdirectory(src/fortran)
add_subdirectory(src/mpi1)
add_subdirectory(src/compat)
add_subdirectory(src/tools)
add_subdirectory(bench)
add_subdirectory(packaging)

# All that it takes to compile and run a C program. As one target, Make builds its parts side by side.
add_custom_target(minimal)
add_dependencies(minimal mpi_abi mpiexec)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
