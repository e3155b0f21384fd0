# Each folder mirrors one of the source and lists its own tests.
find_package(GTest REQUIRED)

add_library(test_main OBJECT support/main.cpp)
target_link_libraries(test_main PUBLIC verbena GTest::gtest)
target_include_directories(test_main PUBLIC .)
# Tests wait for each other far longer than they compute, and compile three times as fast like this.
target_compile_options(test_main PUBLIC -O0)
target_precompile_headers(test_main PRIVATE ${common_headers} <gtest/gtest.h> <random>)

# verbena_test_program(NAME [SOURCE...]): a GoogleTest program that runs between MPI_Init and MPI_Finalize,
# with the library's insides in reach. The sources default to the folder's *_test.cpp.
function(verbena_test_program name)
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  endif()
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_main verbena)
  target_precompile_headers(${name} REUSE_FROM test_main)
  add_dependencies(${name} mpiexec)
endfunction()

# Outside the lab, a job that takes UCX, by choice or by itself, stays off the host's networks.
set(loopback UCX_TLS=tcp,self UCX_NET_DEVICES=lo VERBENA_TCP_INTERFACE=lo)
# For lossy tests whose fetching atomics must succeed: a stall of the lab would break a connection and lose a result.
set(endless_retries VERBENA_VERBS_RETRY_COUNT=7)

set(least_device VERBENA_VERBS_MAX_INLINE=0 VERBENA_VERBS_MAX_SEGMENTS=1 VERBENA_VERBS_MAX_TRANSFER=16K
                 VERBENA_VERBS_ATOMICS=off VERBENA_VERBS_QUEUE_DEPTH=2 VERBENA_VERBS_RECEIVE_BUFFERS=8
                 VERBENA_VERBS_SEND_BUFFERS=2)

# The programs of the tests labelled "threads", "memory" or "release", which are all that those stages build.
add_custom_target(threads_tests)
add_custom_target(memory_tests)
add_custom_target(release_tests)

# With no argument, scripts/test runs the host's tests that are not labelled "slow", and the lab's tests that are
# labelled "smoke". These patterns give the labels; each must match the start of a test's name.
set(slow_tests coll.levels coll.simulat fortran.kinds project.install pt2pt.large soak tools.bench
               # These start a Slurm cluster.
               session.slurm tools.allocation tools.containers.slurm tools.launchers.slurm tools.slurm
               # These need UCC, MPICH or prterun from conda-forge.
               [a-z]+.ucc compat.[a-z]+ tools.containers.mpiexec tools.launchers.others tools.ssh ucx.newer)
set(smoke_tests coll.verbs pt2pt.verbs.2 rma.verbs.2 tools.log_verbs)
list(JOIN slow_tests | slow_tests)
list(JOIN smoke_tests | smoke_tests)

function(label_test name labels)
  if(lab IN_LIST labels AND name MATCHES "^(${smoke_tests})")
    list(APPEND labels smoke)
  elseif(NOT lab IN_LIST labels AND name MATCHES "^(${slow_tests})")
    list(APPEND labels slow)
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${labels}")
endfunction()

# The short tests on the host record which procedures they call, for project.coverage.
set(call_record_file ${CMAKE_CURRENT_BINARY_DIR}/calls.txt)
function(record_calls name program)
  get_test_property(${name} LABELS labels)
  if(SANITIZE OR lab IN_LIST labels OR slow IN_LIST labels)
    return()
  endif()
  target_link_libraries(${program} PRIVATE call_record)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT TEST_CALLS=${call_record_file})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED empty_call_record FIXTURES_SETUP full_call_record)
endfunction()

# verbena_test(NAME PROGRAM target RANKS n... [FILTER pattern | ARGUMENTS word...] [ENV VAR=value...]
#              [LABELS label...] [LAB [LOSSY]])
# One test for each rank count. With LAB it is labelled "lab", for scripts/test to run in the Soft-RoCE guest,
# where even ranks form one node on rxe0 and odd ranks another on rxe1. Any other test of several ranks
# has a twin over UCX, which runs only with `ctest -C ucx`.
function(verbena_test name)
  cmake_parse_arguments(arg "LAB;LOSSY" "PROGRAM;FILTER" "ARGUMENTS;RANKS;ENV;LABELS" ${ARGN})
  if(NOT arg_ARGUMENTS)
    set(arg_ARGUMENTS --gtest_brief=1)
  endif()
  set(command $<TARGET_FILE:${arg_PROGRAM}> ${arg_ARGUMENTS})
  if(arg_FILTER)
    list(APPEND command --gtest_filter=${arg_FILTER})
  endif()
  if(arg_LAB)
    list(PREPEND command ${PROJECT_SOURCE_DIR}/tests/support/two-nodes)
    list(APPEND arg_LABELS lab)
    list(PREPEND arg_ENV VERBENA_NETMOD=shm,verbs) # UCX must not step in, unless the test's own ENV asks for it.
  else()
    list(PREPEND arg_ENV ${loopback})
  endif()
  list(PREPEND arg_ENV VERBENA_GPU=off) # The tests expect the same on a machine that has a GPU.
  set(launcher $<TARGET_FILE:mpiexec>)
  if(arg_LOSSY)
    list(PREPEND launcher ${PROJECT_SOURCE_DIR}/tests/support/lossy)
    list(PREPEND arg_ENV VERBENA_VERBS_ACK_TIMEOUT=14 VERBENA_VERBS_MAX_TRANSFER=4K) # support/netem says why.
  endif()
  foreach(label threads memory)
    if(label IN_LIST arg_LABELS)
      add_dependencies(${label}_tests ${arg_PROGRAM})
    endif()
  endforeach()
  foreach(ranks IN LISTS arg_RANKS)
    add_test(NAME ${name}.${ranks} COMMAND ${launcher} -n ${ranks} ${command})
    set_tests_properties(${name}.${ranks} PROPERTIES TIMEOUT 300 ENVIRONMENT "${arg_ENV}" RUN_SERIAL ${arg_LOSSY})
    label_test(${name}.${ranks} "${arg_LABELS}")
    record_calls(${name}.${ranks} ${arg_PROGRAM})
    if(arg_LAB OR ranks EQUAL 1 OR arg_ENV MATCHES "VERBENA_NETMOD|VERBENA_UCX")
      continue()
    endif()
    # With shm allowed, ranks that the test does not split would not touch UCX.
    set(netmods ucx)
    if(arg_ENV MATCHES VERBENA_NODE_SPLIT)
      set(netmods shm,ucx)
    endif()
    add_test(NAME over_ucx.${name}.${ranks} COMMAND mpiexec -n ${ranks} ${command} CONFIGURATIONS ucx)
    set_tests_properties(over_ucx.${name}.${ranks} PROPERTIES TIMEOUT 900 LABELS over_ucx
                         ENVIRONMENT "${arg_ENV};VERBENA_NETMOD=${netmods}")
  endforeach()
endfunction()

# verbena_command_test(NAME CASE [WRAPPER word...] [ENV VAR=value...] [LABELS label...])
# Runs a module or class of the folder's Python tests, which drive the commands as a user would.
function(verbena_command_test name case)
  cmake_parse_arguments(arg "" "" "WRAPPER;ENV;LABELS" ${ARGN})
  if(NOT lab IN_LIST arg_LABELS)
    list(PREPEND arg_ENV ${loopback})
  endif()
  add_test(NAME ${name} COMMAND ${arg_WRAPPER} ${Python3_EXECUTABLE} -B -m unittest ${case})
  list(APPEND arg_ENV FORTRAN_COMPILER=${CMAKE_Fortran_COMPILER_ID})
  list(APPEND arg_ENV BUILD=${PROJECT_BINARY_DIR} PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}:${PROJECT_SOURCE_DIR}/tests/support)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${arg_ENV}")
  label_test(${name} "${arg_LABELS}")
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
