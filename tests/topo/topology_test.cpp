#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "comm/objects.hpp"

namespace {

int kind_of(MPI_Comm comm) {
  int kind = 0;
  MPI_Topo_test(comm, &kind);
  return kind;
}

Ints balanced(int nodes, Ints dims) {
  EXPECT_EQ(MPI_Dims_create(nodes, static_cast<int>(dims.size()), dims.data()), MPI_SUCCESS);
  return dims;
}

TEST(Dims, HasTheLeastSpread) {
  for (int nodes = 1; nodes <= 300; ++nodes) {
    int least = nodes;
    for (int a = 1; a <= nodes; ++a) {
      for (int b = 1; b <= a && a * b <= nodes; ++b) {
        if (nodes % (a * b) == 0 && nodes / (a * b) <= b) least = std::min(least, a - nodes / (a * b));
      }
    }
    const Ints dims = balanced(nodes, {0, 0, 0});
    ASSERT_EQ(dims[0] * dims[1] * dims[2], nodes);
    ASSERT_TRUE(std::is_sorted(dims.rbegin(), dims.rend()));
    ASSERT_EQ(dims[0] - dims[2], least) << nodes;
  }
}

TEST(Dims, FixedLargeAndBadCases) {
  EXPECT_EQ(balanced(72, {0, 3, 0}), (Ints{6, 3, 4}));
  EXPECT_EQ(balanced(5040, {0, 0, 0}), (Ints{21, 16, 15}));
  EXPECT_EQ(balanced(98784, Ints(5)), (Ints{14, 14, 9, 8, 7}));
  EXPECT_EQ(balanced(INT_MAX, {0, 0}), (Ints{INT_MAX, 1}));
  EXPECT_EQ(balanced(2'095'133'040, Ints(1000))[0], 19);
  EXPECT_EQ(balanced(1, {}), Ints{});
  FAILS_WITH(MPI_ERR_DIMS, MPI_Dims_create(7, 2, Ints{0, 3}.data()));
  FAILS_WITH(MPI_ERR_DIMS, MPI_Dims_create(8, 2, Ints{2, 2}.data()));
  FAILS_WITH(MPI_ERR_DIMS, MPI_Dims_create(8, 2, Ints{0, -1}.data()));
}

// Two rows of three, which wrap. A seventh rank is left out.
TEST(Cartesian, CoordinatesShiftsAndSubgrids) {
  if (size_of() < 6) GTEST_SKIP();
  const Ints dims{2, 3};
  const Ints periods{0, 1};
  OwnedComm made, grid, row_comm, column_comm;
  int answer = 0;
  OK(MPI_Cart_map(MPI_COMM_WORLD, 2, dims.data(), periods.data(), &answer));
  OK(MPI_Cart_create(MPI_COMM_WORLD, 2, dims.data(), periods.data(), 1, made.out()));
  EXPECT_EQ(answer, rank_in() < 6 ? rank_in() : int{MPI_UNDEFINED});
  ASSERT_EQ(made == MPI_COMM_NULL, rank_in() >= 6);
  if (made == MPI_COMM_NULL) return;
  OK(MPI_Comm_dup(made, grid.out()));
  EXPECT_EQ(kind_of(grid), MPI_CART);
  const int row = rank_in() / 3;
  const int column = rank_in() % 3;
  Ints got(6);
  OK(MPI_Cart_get(grid, 2, got.data(), &got[2], &got[4]));
  EXPECT_EQ(got, (Ints{2, 3, 0, 1, row, column}));
  OK(MPI_Cart_shift(grid, 0, 1, got.data(), &got[1]));
  OK(MPI_Cart_shift(grid, 1, INT_MIN, &got[2], &got[3]));
  OK(MPI_Cart_coords(grid, 5, 2, &got[4]));
  EXPECT_EQ(got, (Ints{row == 1 ? column : MPI_PROC_NULL, row == 0 ? column + 3 : MPI_PROC_NULL,
                       row * 3 + (column + 2) % 3, row * 3 + (column + 1) % 3, 1, 2}));
  OK(MPI_Cart_rank(grid, Ints{1, -4}.data(), &answer));
  EXPECT_EQ(answer, 5);
  FAILS_WITH(MPI_ERR_ARG, MPI_Cart_rank(grid, Ints{2, 0}.data(), &answer));
  FAILS_WITH(MPI_ERR_ARG, MPI_Cart_shift(grid, 2, 1, &answer, &answer));
  FAILS_WITH(MPI_ERR_TOPOLOGY, MPI_Graphdims_get(grid, &answer, &answer));
  OK(MPI_Cart_sub(grid, Ints{0, 1}.data(), row_comm.out()));
  OK(MPI_Cart_sub(grid, Ints{1, 0}.data(), column_comm.out()));
  EXPECT_EQ(reached(row_comm), sequence(row * 3, row * 3 + 3));
  EXPECT_EQ(reached(column_comm), (Ints{column, column + 3}));
  OK(MPI_Cartdim_get(row_comm, &answer));
  EXPECT_EQ(answer, 1);
}

TEST(Cartesian, EmptyAndOversizedGrids) {
  OwnedComm point;
  const Ints huge(4, 65536);
  FAILS_WITH(MPI_ERR_ARG, MPI_Cart_create(MPI_COMM_WORLD, 4, huge.data(), huge.data(), 0, point.out()));
  OK(MPI_Cart_create(MPI_COMM_WORLD, 0, nullptr, nullptr, 0, point.out()));
  EXPECT_EQ(point != MPI_COMM_NULL, rank_in() == 0);
  EXPECT_EQ(kind_of(MPI_COMM_WORLD), MPI_UNDEFINED);
}

TEST(Graph, KeepsRepeatedAndSelfEdges) {
  if (size_of() < 3) GTEST_SKIP();
  const Ints index{3, 3, 4};
  const Ints edges{2, 0, 2, 1};
  OwnedComm graph;
  Ints got(7);
  FAILS_WITH(MPI_ERR_RANK, MPI_Graph_create(MPI_COMM_WORLD, 2, index.data(), edges.data(), 0, graph.out()));
  OK(MPI_Graph_map(MPI_COMM_WORLD, 3, index.data(), edges.data(), got.data()));
  OK(MPI_Graph_create(MPI_COMM_WORLD, 3, index.data(), edges.data(), 0, graph.out()));
  ASSERT_EQ(got[0], graph == MPI_COMM_NULL ? int{MPI_UNDEFINED} : rank_in(graph));
  if (rank_in() >= 3) return;
  EXPECT_EQ(kind_of(graph), MPI_GRAPH);
  OK(MPI_Graph_get(graph, 3, 4, got.data(), &got[3]));
  EXPECT_EQ(got, (Ints{3, 3, 4, 2, 0, 2, 1}));
  got.assign(6, -1);
  OK(MPI_Graphdims_get(graph, got.data(), &got[1]));
  OK(MPI_Graph_neighbors_count(graph, 1, &got[2]));
  OK(MPI_Graph_neighbors(graph, 0, 2, &got[3]));
  EXPECT_EQ(got, (Ints{3, 4, 0, 2, 0, -1}));
}

// A rank's sources, their weights, its destinations and their weights.
std::vector<Ints> edges_of(MPI_Comm graph, int expect_weighted) {
  int in = 0;
  int out = 0;
  int weighted = -1;
  MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
  EXPECT_EQ(weighted, expect_weighted);
  std::vector<Ints> lists{Ints(in), Ints(in), Ints(out), Ints(out)};
  MPI_Dist_graph_neighbors(graph, in, lists[0].data(), lists[1].data(), out, lists[2].data(),
                           lists[3].data());
  return lists;
}

TEST(DistributedGraph, AnyRankStatesAnyEdge) {
  std::mt19937 random(3);
  std::vector<Ints> expected(4);
  Ints sources, destinations, weights;
  for (int author = 0, weight = 0; author < size_of(); ++author) {
    for (int edges = author == 1 ? 0 : 40; edges > 0; --edges, ++weight) {
      const int from = static_cast<int>(random() % size_of());
      const int to = static_cast<int>(random() % size_of());
      const auto add = [weight](int rank, Ints& ranks, Ints& their_weights) {
        ranks.push_back(rank);
        their_weights.push_back(weight);
      };
      if (to == rank_in()) add(from, expected[0], expected[1]);
      if (from == rank_in()) add(to, expected[2], expected[3]);
      if (author != rank_in()) continue;
      sources.push_back(from);
      add(to, destinations, weights);
    }
  }
  OwnedComm graph, adjacent;
  OK(MPI_Dist_graph_create(MPI_COMM_WORLD, static_cast<int>(sources.size()), sources.data(),
                           Ints(40, 1).data(), destinations.data(), weights.data(), MPI_INFO_NULL, 0,
                           graph.out()));
  EXPECT_EQ(kind_of(graph), MPI_DIST_GRAPH);
  EXPECT_EQ(edges_of(graph, 1), expected);
  OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, static_cast<int>(expected[0].size()), expected[0].data(),
                                    expected[1].data(), static_cast<int>(expected[2].size()),
                                    expected[2].data(), expected[3].data(), MPI_INFO_NULL, 0,
                                    adjacent.out()));
  EXPECT_EQ(edges_of(adjacent, 1), expected);
}

TEST(DistributedGraph, ARankWithoutNeighboursPassesAnyWeights) {
  for (int* weights : {MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, static_cast<int*>(nullptr)}) {
    OwnedComm graph;
    OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 0, nullptr, weights, 0, nullptr, weights, MPI_INFO_NULL,
                                      0, graph.out()));
    EXPECT_EQ(edges_of(graph, weights == MPI_UNWEIGHTED ? 0 : 1), std::vector<Ints>(4));
  }
  MPI_Comm graph = MPI_COMM_NULL;
  const int zero = 0;
  FAILS_WITH(MPI_ERR_ARG, MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &zero, nullptr, 0, nullptr,
                                                         nullptr, MPI_INFO_NULL, 0, &graph));
}

// Ranks 0 and 2 bind to one processor; rank 1 keeps all that the job may use.
TEST(Hardware, SplitsFollowTheBinding) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(getppid(), sizeof allowed, &allowed), 0);
  if (CPU_COUNT(&allowed) < 2) GTEST_SKIP();
  const bool bound = rank_in() % 2 == 0;
  for (int cpu = 0; bound && CPU_COUNT(&allowed) > 1; ++cpu) CPU_CLR(cpu, &allowed);
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    ASSERT_EQ(sched_setaffinity(std::stoi(thread.path().filename()), sizeof allowed, &allowed), 0);
  }
  OwnedInfo resources;
  OK(MPI_Get_hw_resource_info(resources.out()));
  EXPECT_EQ(value_of(resources, "hwloc://Machine"), "true");
  EXPECT_EQ(value_of(resources, "hwloc://PU"), bound ? "true" : "false");

  const auto members = [](int type, MPI_Info info) {
    OwnedComm part;
    EXPECT_EQ(MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, part.out()), MPI_SUCCESS);
    return part == MPI_COMM_NULL ? Ints{} : reached(part);
  };
  const auto guide = [](const char* type) { return info_with({{"mpi_hw_resource_type", type}}); };
  const Ints together = bound ? Ints{0, 2} : Ints{};
  EXPECT_EQ(members(MPI_COMM_TYPE_HW_GUIDED, guide("hwloc://PU")), together);
  EXPECT_EQ(members(MPI_COMM_TYPE_RESOURCE_GUIDED, guide(" pu ")), together);
  EXPECT_EQ(members(MPI_COMM_TYPE_HW_GUIDED, guide("mpi_shared_memory")), sequence(0, 3));
  EXPECT_EQ(members(MPI_COMM_TYPE_HW_GUIDED, guide("teapot")), Ints{});
  EXPECT_EQ(members(MPI_COMM_TYPE_HW_GUIDED, MPI_INFO_NULL), Ints{});
  const OwnedInfo level = info_with({});
  EXPECT_EQ(members(MPI_COMM_TYPE_HW_UNGUIDED, level), together);
  EXPECT_EQ(value_of(level, "mpi_hw_resource_type").starts_with("hwloc://"), bound);
  EXPECT_EQ(members(bound ? int{MPI_COMM_TYPE_HW_UNGUIDED} : MPI_UNDEFINED, MPI_INFO_NULL), together);
}

}  // namespace
