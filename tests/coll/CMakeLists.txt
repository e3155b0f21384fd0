verbena_test_program(coll_test model.cpp forms_test.cpp levels_test.cpp merge_test.cpp nodes_test.cpp op_test.cpp
                     plans_test.cpp select_test.cpp semantics_test.cpp shared_copy_test.cpp simulation_test.cpp)
target_link_options(coll_test PRIVATE LINKER:--wrap=malloc)

set(general "-Select*:Simulation.*:Plans.*:LargeJob.*:Threads.*:Hierarchy.*:Levels.*")
verbena_test(coll.one_node PROGRAM coll_test RANKS 1 2 3 4 5 8 FILTER ${general})
verbena_test(coll.streaming PROGRAM coll_test RANKS 3 FILTER ${general} ENV VERBENA_SHM_STREAMING=on)
# The smallest rings, which long data does not suit, and the smallest that take any data.
verbena_test(coll.least_shared PROGRAM coll_test RANKS 3 FILTER Forms.*:Algorithms.* ENV VERBENA_COLL_SHARED_SIZE=0)
verbena_test(coll.less_shared PROGRAM coll_test RANKS 3 FILTER Forms.*:Algorithms.* ENV VERBENA_COLL_SHARED_SIZE=800K)
verbena_test(coll.large_job PROGRAM coll_test RANKS 1 FILTER LargeJob.*:Hierarchy.*)
# Two packages each. The uneven one has 11 ranks on its 12 cores, and gives every form its segments at once.
set(levels PROGRAM coll_test FILTER Levels.* ENV VERBENA_NETMOD=shm)
verbena_test(coll.levels RANKS 128 ${levels} "HWLOC_SYNTHETIC=package:2 numa:4 l3:2 core:8 pu:1")
verbena_test(coll.levels RANKS 256 ${levels} "HWLOC_SYNTHETIC=package:2 numa:4 l3:4 core:8 pu:2")
verbena_test(coll.uneven_levels PROGRAM coll_test RANKS 11 FILTER Forms.Within*:Algorithms.*:Semantics.Many*:Errors.*
             ENV VERBENA_NETMOD=shm VERBENA_COLL_SHARED_AFTER=0 "HWLOC_SYNTHETIC=package:2 l3:2 core:3 pu:1")
verbena_test(coll.shared_at_once PROGRAM coll_test RANKS 3 FILTER ${general}:Semantics.SharedMemoryComes*
             ENV VERBENA_NETMOD=shm VERBENA_COLL_SHARED_AFTER=0)
verbena_test(coll.uneven_nodes PROGRAM coll_test RANKS 3 6 7 FILTER ${general} ENV VERBENA_NODE_SPLIT=0,1,0,2,0)
# Nodes of consecutive ranks, on which an operation need not commute to be reduced node by node.
verbena_test(coll.block_nodes PROGRAM coll_test RANKS 9 FILTER ${general} ENV VERBENA_NODE_SPLIT=0,0,0,0,1,2,2,2,2)
verbena_test(coll.many PROGRAM coll_test RANKS 16 33 FILTER Forms.*:Algorithms.* ENV VERBENA_NODE_SPLIT=0,0,0,1,2,2,3)
verbena_test(coll.threads PROGRAM coll_test RANKS 3 FILTER Threads.* ENV TEST_THREADS=1 LABELS threads)
verbena_test(coll.select_one_node PROGRAM coll_test RANKS 4 FILTER SelectOnOneNode.* ENV VERBENA_NETMOD=shm)
verbena_test(coll.select_two_nodes PROGRAM coll_test RANKS 4 FILTER SelectOnTwoNodes.* ENV VERBENA_NODE_SPLIT=0,0,1,1)
verbena_test(coll.select_from_settings PROGRAM coll_test RANKS 4 FILTER SelectFromSettings.*
             ENV VERBENA_COLL_BCAST=split:16,tree VERBENA_SETTINGS_FILE=${CMAKE_CURRENT_SOURCE_DIR}/format_1.conf)
verbena_test(coll.simulation PROGRAM coll_test RANKS 1 FILTER Simulation.*)
verbena_test(coll.plans PROGRAM coll_test RANKS 1 FILTER Plans.* LABELS memory)
verbena_test(coll.cyclic_nodes PROGRAM coll_test RANKS 11 FILTER Segments.*:Algorithms.* ENV VERBENA_NODE_SPLIT=0,1,2
             VERBENA_COLL_SHARED_AFTER=0 LABELS memory)
verbena_test(coll.algorithms_over_verbs PROGRAM coll_test RANKS 5
             FILTER Segments.*:Algorithms.Each*:Forms.OnADense*:Merge.*:SelectOverVerbs.* ENV VERBENA_NODE_SPLIT=0,1,0,2,1 LAB)
add_executable(merge_sets ${PROJECT_SOURCE_DIR}/examples/merge_sets.cpp)
target_link_libraries(merge_sets PRIVATE mpi_abi)
add_test(NAME coll.merge_sets COMMAND mpiexec -n 5 $<TARGET_FILE:merge_sets>)
add_executable(sizes sizes.c)
target_link_libraries(sizes PRIVATE mpi_abi)
verbena_command_test(coll.sizes sizes_test)
verbena_command_test(coll.simulated_times simulated_times_test)
verbena_test(coll.verbs PROGRAM coll_test RANKS 3 FILTER Forms.Within*:Sparse.*:EdgeCases.Ranks* LAB)
