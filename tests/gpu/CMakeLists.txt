# These run on a stand-in for the driver. Those labelled "gpu" run on a real GPU too, by `scripts/test gpu`.
add_library(stand_in SHARED stand_in.cpp)
target_include_directories(stand_in PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(stand_in PRIVATE -ffp-contract=off)
set_target_properties(stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(gpu_support OBJECT gpu.cpp)
target_link_libraries(gpu_support PUBLIC test_main)
target_compile_definitions(gpu_support PRIVATE STAND_IN="$<TARGET_FILE:stand_in>")

verbena_test_program(gpu_test driver_test.cpp failures_test.cpp kernels_test.cpp messages_test.cpp parts_test.cpp
                     windows_test.cpp ../dtype/model.cpp)
target_compile_options(gpu_test PRIVATE -Wno-dangling-else)
target_link_libraries(gpu_test PRIVATE gpu_support)
add_dependencies(gpu_test stand_in)

# gpu_test(NAME ...) is verbena_test in a process that may load the driver later.
function(gpu_test name)
  cmake_parse_arguments(arg "" "" "ENV" ${ARGN})
  verbena_test(gpu.${name} ${arg_UNPARSED_ARGUMENTS} ENV VERBENA_GPU=on ${arg_ENV})
endfunction()

set(own PROGRAM gpu_test)
set(between_ranks Messages.*:Collectives.*:Windows.*)
gpu_test(local ${own} RANKS 1 FILTER Kernels.*:Parts.*:Driver.*:${between_ranks} LABELS gpu memory)
gpu_test(node ${own} RANKS 2 3 FILTER ${between_ranks}:Failures.* LABELS gpu memory ENV VERBENA_NETMOD=shm)
gpu_test(nodes ${own} RANKS 2 FILTER ${between_ranks}:Failures.* LABELS gpu ENV VERBENA_NETMOD=ucx)
gpu_test(threads ${own} RANKS 2 FILTER Threads.* LABELS gpu threads ENV TEST_THREADS=1 VERBENA_NETMOD=shm)
gpu_test(small_pools ${own} RANKS 2 FILTER Messages.Go*:Messages.More*:Windows.No*:Collectives.AUser* LABELS gpu
         ENV VERBENA_NETMOD=shm VERBENA_GPU_SCRATCH_SIZE=1M VERBENA_GPU_PINNED_SIZE=300K VERBENA_GPU_CACHE_SIZE=1)
foreach(case TheFastPaths NoContext AProgramMayDestroy MappingsEnd)
  gpu_test(alone.${case} ${own} RANKS 2 FILTER Alone.${case}* LABELS gpu ENV VERBENA_NETMOD=shm)
endforeach()
set(streams ${own} RANKS 2 FILTER Alone.NothingWaits* LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(alone.streams ${streams})
gpu_test(alone.streams.no_cache ${streams} VERBENA_GPU_CACHE_SIZE=0)
set(capture ${own} RANKS 1 FILTER Alone.ACaptureSurvives* LABELS gpu)
gpu_test(alone.capture ${capture})
gpu_test(alone.capture.announced ${capture} ENV VERBENA_GPU_CONCURRENT_CAPTURE=on)
gpu_test(alone.shared ${own} RANKS 2 FILTER Alone.OnAShared* LABELS gpu ENV VERBENA_NETMOD=shm TEST_GPU_FAULT=shared)
gpu_test(alone.no_cache ${own} RANKS 2 FILTER Alone.WithNoCache* LABELS gpu ENV VERBENA_NETMOD=shm VERBENA_GPU_CACHE_SIZE=0)
gpu_test(alone.failed_query ${own} RANKS 1 FILTER Alone.WhenTheQueryFails* ENV TEST_GPU_FAULT=query)
gpu_test(alone.no_scratch ${own} RANKS 1 FILTER Alone.WithNoScratch* LABELS gpu ENV VERBENA_GPU_SCRATCH_SIZE=0)
gpu_test(alone.kinds ${own} RANKS 1 FILTER Alone.TheWorldIsGranted* ENV VERBENA_MEMORY_ALLOC_KINDS=cuda:device
         LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR})
gpu_test(alone.off ${own} RANKS 1 FILTER Alone.WithTheSettingOff* LABELS gpu ENV VERBENA_GPU=off)
gpu_test(alone.no_driver ${own} RANKS 1 FILTER Alone.WithoutADriver*)

function(fallback_test fault warning)
  gpu_test(fallback.${fault} ${own} RANKS 2 FILTER Fallback.* ${ARGN} ENV TEST_GPU_FAULT=${fault} "TEST_WARNING=${warning}"
           VERBENA_NETMOD=shm,verbs)
endfunction()
fallback_test(jit "kernels are not used")
fallback_test(copy_kernel "a trial copy")
fallback_test(reduce_kernel "trial of MPI_SUM on MPI_INT")
fallback_test(ipc_refused "cuIpcOpenMemHandle has failed")
fallback_test(ipc_wrong "a trial mapping")
fallback_test(rdma_refused "cannot register the GPU's memory" LAB)
fallback_test(rdma_wrong "a trial of rxe" LAB)
gpu_test(verbs ${own} RANKS 2 FILTER Messages.Long*:Messages.AnAll*:Collectives.ALong*:Windows.* LAB)
gpu_test(outage ${own} RANKS 2 FILTER Outage.* LAB ENV VERBENA_VERBS_ACK_TIMEOUT=13)
set_tests_properties(gpu.outage.2 PROPERTIES RUN_SERIAL ON) # It disturbs the lab's network.

verbena_command_test(gpu.header header_test)

# The ordinary tests, with their buffers mirrored on the GPU.
add_custom_command(
  OUTPUT mirror_calls.cpp
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mirror_calls.py ${PROJECT_BINARY_DIR}/include mirror_calls.cpp
  DEPENDS mirror_calls.py generated ${PROJECT_BINARY_DIR}/generated.stamp
  VERBATIM)
add_library(gpu_mirror OBJECT mirror.cpp ${CMAKE_CURRENT_BINARY_DIR}/mirror_calls.cpp)
target_link_libraries(gpu_mirror PUBLIC test_main)
set_source_files_properties(mirror.cpp PROPERTIES COMPILE_OPTIONS -O1)
foreach(folder pt2pt coll rma dtype io)
  add_executable(gpu_${folder}_test $<TARGET_OBJECTS:${folder}_test>)
  target_link_libraries(gpu_${folder}_test PRIVATE gpu_mirror gpu_support test_main verbena)
  set_target_properties(gpu_${folder}_test PROPERTIES LINKER_LANGUAGE CXX)
  target_link_options(gpu_${folder}_test PRIVATE $<TARGET_PROPERTY:${folder}_test,LINK_OPTIONS>)
  add_dependencies(gpu_${folder}_test mpiexec stand_in)
endforeach()

# Left out are the tests of speed and of the host's paths, and those that a mirror would defeat: of two buffers
# that are the same, of a file size limit, and of a target that reads its window with no MPI call.
set(pt2pt PROGRAM gpu_pt2pt_test FILTER Transfer.*:Matching.*Order*:Completion.*:Buffered.*:Partitioned.*)
set(coll PROGRAM gpu_coll_test FILTER Forms.*:Algorithms.*:Segments.*:Semantics.*:EdgeCases.*:Op.*-*SharedMemoryComes*)
set(rma PROGRAM gpu_rma_test FILTER Data.*:Sync.*:Contention.*-*/locking:*NeedNotCallMpi*)
set(always_vote VERBENA_GPU_COLL_THRESHOLD=1)
gpu_test(pt2pt ${pt2pt} RANKS 2 3 LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(pt2pt.device ${pt2pt} RANKS 2 LABELS gpu ENV VERBENA_NETMOD=shm TEST_MEMORY=device VERBENA_SHM_RING_SLOTS=2
         VERBENA_SHM_POOL_SIZE=0)
gpu_test(pt2pt.nodes ${pt2pt} RANKS 2 LABELS gpu ENV VERBENA_NETMOD=ucx)
gpu_test(coll ${coll} RANKS 3 LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(coll.voted ${coll} RANKS 3 LABELS gpu ENV VERBENA_NETMOD=shm ${always_vote})
gpu_test(coll.nodes ${coll} RANKS 5 ENV VERBENA_NETMOD=shm,ucx VERBENA_NODE_SPLIT=0,0,1 ${always_vote})
gpu_test(rma ${rma} RANKS 2 LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(rma.nodes PROGRAM gpu_rma_test FILTER Data.* RANKS 3 LABELS gpu ENV VERBENA_NETMOD=shm,ucx VERBENA_NODE_SPLIT=0,1)
gpu_test(dtype PROGRAM gpu_dtype_test RANKS 2 LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(io PROGRAM gpu_io_test RANKS 2 FILTER -*AShortWrite*:Hinted.* LABELS gpu ENV VERBENA_NETMOD=shm)
gpu_test(pt2pt.verbs PROGRAM gpu_pt2pt_test RANKS 2 FILTER Transfer.Nonblocking*:Transfer.Trunc* LAB)
gpu_test(rma.verbs PROGRAM gpu_rma_test RANKS 2 FILTER Data.Random*/created:Data.Large*/allocated:Data.Single*/allocated LAB)
# With no rank's data on a GPU, the vote must leave the usual algorithms their order in shared memory.
gpu_test(coll.host_voted PROGRAM coll_test RANKS 5 FILTER Forms.Within*:Segments.*:Semantics.Many*
         ENV VERBENA_NETMOD=shm,ucx VERBENA_NODE_SPLIT=0,0,1 VERBENA_COLL_SHARED_AFTER=0 ${always_vote})
