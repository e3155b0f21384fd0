// Graph topologies: whole on every rank, or distributed.
#pragma once

#include <span>

#include "mpi_types.h"
#include "topo/topology.hpp"

namespace vb::topo {

struct Graph : Topology {
  static constexpr int topology_kind = MPI_GRAPH;
  // Throws unless the graph is well formed and fits in `comm`.
  Graph(const comm::Comm& comm, std::span<const int> index, const int* edges);
  std::span<const int> neighbours_of(int rank) const;

  std::vector<int> index, edges;
};
Ref<comm::Comm> create_graph(comm::Comm& parent, std::span<const int> index, const int* edges);

struct DistributedGraph : Topology {
  static constexpr int topology_kind = MPI_DIST_GRAPH;
  DistributedGraph() : Topology(topology_kind) {}

  bool weighted = false;
  std::vector<int> source_weights, destination_weights;  // Empty unless weighted.
};

// The far ends of some edges, and their weights as the user passed them, which may be MPI_UNWEIGHTED.
struct Ends {
  std::span<const int> ranks;
  const int* weights;
};
Ref<comm::Comm> create_adjacent_graph(comm::Comm& parent, Ends sources, Ends destinations);
// Any rank may state any edge. Edges name ranks of the result.
Ref<comm::Comm> create_distributed_graph(comm::Comm& parent, std::span<const int> sources,
                                         std::span<const int> degrees, Ends destinations, bool reorder);

}  // namespace vb::topo
