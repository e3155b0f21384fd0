// The placement of topologies on nodes. docs/communicators.md has the figures of the large ones.
#include <algorithm>
#include <numeric>
#include <random>

#include "comm/objects.hpp"
#include "topo/placement.hpp"

namespace {

using vb::coll::Edge;
using vb::topo::Placement;

// Each cell's edge to the next in each dimension.
std::vector<Edge> edges_of(const vb::topo::Grid& grid, int cells) {
  std::vector<Edge> edges;
  for (int cell = 0; cell < cells; ++cell) {
    for (std::size_t side = 0; side < grid.dims.size(); ++side) {
      if (const int next = grid.shifted(cell, side, 1); next != MPI_PROC_NULL)
        edges.push_back({0, 0, cell, next, -1});
    }
  }
  return edges;
}

long between_nodes(const std::vector<Edge>& edges, const Placement& placement, const vb::coll::Nodes& nodes) {
  const auto node_of = [&](int vertex) {
    return nodes.node_of(placement.empty() ? vertex : placement[vertex]);
  };
  return std::ranges::count_if(
      edges, [&](const Edge& edge) { return node_of(edge.source) != node_of(edge.destination); });
}

void expect_permutation(Placement placement) {
  EXPECT_TRUE(placement.empty() || placement[0] == 0);
  std::ranges::sort(placement);
  for (int i = 0; i < std::ssize(placement); ++i) ASSERT_EQ(placement[i], i);
}

TEST(Placement, OfLargeStencils) {
  if (rank_in() != 0 || size_of() != 1) return;
  struct Row {
    Ints dims;
    int per_node;
    bool cyclic;
    long in_order, as_grid, as_graph;
  };
  for (const Row& row :
       {Row{{8, 6, 6}, 24, false, 384, 312, 324}, Row{{16, 16, 16}, 64, false, 5120, 3072, 3874},
        Row{{16, 16, 16}, 64, true, 8192, 3072, 3874}, Row{{64, 50, 40}, 128, false, 171328, 81760, 98187}}) {
    const int cells = row.dims[0] * row.dims[1] * row.dims[2], count = cells / row.per_node;
    const vb::coll::Nodes nodes(
        cells, [&](int rank) { return row.cyclic ? rank % count : rank / row.per_node; }, 0);
    const vb::topo::Grid grid(row.dims, {1, 1, 1}, 0);
    const std::vector<Edge> edges = edges_of(grid, cells);
    EXPECT_EQ(between_nodes(edges, {}, nodes), row.in_order);
    EXPECT_EQ(between_nodes(edges, place_grid(grid, nodes), nodes), row.as_grid);
    EXPECT_EQ(between_nodes(edges, vb::topo::place_graph(edges, nodes), nodes), row.as_graph);
  }
}

TEST(Placement, IsAPermutationAndNeverWorse) {
  std::mt19937 random(6);
  for (int trial = 0; trial < 100; ++trial) {
    Ints dims(1 + random() % 4), periods;
    for (int& length : dims) {
      length = 1 + static_cast<int>(random() % 6);
      periods.push_back(static_cast<int>(random() % 2));
    }
    Ints labels(std::accumulate(dims.begin(), dims.end(), 1, std::multiplies()));
    for (int& label : labels) label = static_cast<int>(random() % (1 + trial % 9));
    const auto cells = static_cast<int>(labels.size());
    const vb::coll::Nodes nodes(
        cells, [&](int rank) { return labels[rank]; }, 0);
    const vb::topo::Grid grid(dims, periods, 0);
    const std::vector<Edge> edges = edges_of(grid, cells);
    for (const Placement& placement : {place_grid(grid, nodes), vb::topo::place_graph(edges, nodes)}) {
      expect_permutation(placement);
      EXPECT_LE(between_nodes(edges, placement, nodes), between_nodes(edges, {}, nodes));
    }
  }
}

// How many of all ranks' neighbours lie on another node. The job has 12 ranks, dealt to three nodes in turn.
int neighbours_elsewhere(MPI_Comm comm, int degree) {
  const int own = rank_in() % 3;
  Ints nodes(degree, own);
  MPI_Neighbor_allgather(&own, 1, MPI_INT, nodes.data(), 1, MPI_INT, comm);
  int elsewhere = degree - static_cast<int>(std::ranges::count(nodes, own));
  MPI_Allreduce(MPI_IN_PLACE, &elsewhere, 1, MPI_INT, MPI_SUM, comm);
  return elsewhere;
}

TEST(Reorder, AGridGetsASquareOnEachNode) {
  const Ints dims{6, 2}, periods{0, 0};
  OwnedComm kept, reordered;
  OK(MPI_Cart_create(MPI_COMM_WORLD, 2, dims.data(), periods.data(), 0, kept.out()));
  OK(MPI_Cart_create(MPI_COMM_WORLD, 2, dims.data(), periods.data(), 1, reordered.out()));
  int mapped = 0;
  OK(MPI_Cart_map(MPI_COMM_WORLD, 2, dims.data(), periods.data(), &mapped));
  EXPECT_EQ(rank_in(kept), rank_in());
  EXPECT_EQ(rank_in(reordered), mapped);
  EXPECT_EQ(neighbours_elsewhere(kept, 4), 2 * 16);
  EXPECT_EQ(neighbours_elsewhere(reordered, 4), 2 * 4);
}

// A ring whose edges from ranks 3, 7 and 11 are light. Each rank states another's edge.
TEST(Reorder, AGraphIsCutAtItsLightEdges) {
  const auto weight_from = [](int source) { return source % 4 == 3 ? 1 : 100 + source; };
  const int source = (rank_in() + 5) % 12, destination = (source + 1) % 12, weight = weight_from(source),
            degree = 1;
  OwnedComm ring;
  OK(MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &source, &degree, &destination, &weight, MPI_INFO_NULL, 1,
                           ring.out()));
  Ints got(4);
  OK(MPI_Dist_graph_neighbors(ring, 1, got.data(), &got[1], 1, &got[2], &got[3]));
  const int rank = rank_in(ring), previous = (rank + 11) % 12;
  EXPECT_EQ(got, (Ints{previous, weight_from(previous), (rank + 1) % 12, weight_from(rank)}));
  EXPECT_EQ(neighbours_elsewhere(ring, 1), 3);
}

}  // namespace
