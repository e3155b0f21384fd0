cmake_minimum_required(VERSION 3.22)
project(Verbena VERSION 0.1.0 LANGUAGES C CXX Fortran)

option(BUILD_TESTING "Build the tests, which need GoogleTest" OFF)
option(WERROR "Treat compiler warnings as errors" OFF)
option(ASSERTIONS "Check the library's own invariants, which is slower" OFF)
option(UNITY "Compile the files of a folder as one, which halves the time of a whole build" ON)
option(PMI2 "Use Slurm's libpmi2 under srun --mpi=pmi2, and not the built-in PMI-1" ON)
option(PMIX "Support srun --mpi=pmix and prterun, which needs PMIx's headers" ON)
set(CACHE_LINE "" CACHE STRING "Bytes in a cache line of the nodes; by default this machine's")
set(SANITIZE "" CACHE STRING "Sanitizers to build with, such as thread or address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Release flags" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The build tree is laid out like an installation, so its wrappers work in place.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# What is installed finds its libraries where the build found them, also in a private prefix.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

set(gfortran $<COMPILE_LANG_AND_ID:Fortran,GNU>) # flang takes none of GCC's warning options.
add_compile_options("$<$<OR:$<COMPILE_LANGUAGE:C,CXX>,${gfortran}>:-Wall;-Wextra;$<$<BOOL:${WERROR}>:-Werror>>"
                    $<$<COMPILE_LANGUAGE:C,CXX>:-Wno-missing-field-initializers>)
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${SANITIZE})
endif()

include(cmake/dependencies.cmake)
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
