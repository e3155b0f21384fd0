// What every process topology has: each rank's neighbours.
#pragma once

#include <memory>
#include <vector>

#include "coll/hierarchical/neighbours.hpp"
#include "comm/comm.hpp"

namespace vb::topo {

// In the order of the neighbour collectives' blocks. A Cartesian grid has the lower and then the upper
// neighbour of each dimension in both lists, with MPI_PROC_NULL past an edge.
struct Neighbours {
  std::vector<int> sources, destinations;
  bool cartesian = false;
  std::unique_ptr<const coll::NeighbourRoutes> routes;
};

// What `Comm::topology` points to. Immutable, and shared by duplicates.
struct Topology : Attachment {
  explicit Topology(int kind) : kind(kind) {}
  const int kind;  // MPI_CART, MPI_GRAPH or MPI_DIST_GRAPH.
  Neighbours neighbours;
};

// Null if there is none.
inline const Topology* topology_of(const comm::Comm& comm) {
  return static_cast<const Topology*>(comm.topology.get());
}

// Throws MPI_ERR_TOPOLOGY if there is none.
const Neighbours& neighbours(const comm::Comm& comm);

// Throws MPI_ERR_TOPOLOGY unless there is one of that kind.
const Topology& topology_of_kind(const comm::Comm& comm, int kind);
template <class T>
const T& topology_as(const comm::Comm& comm) {
  return static_cast<const T&>(topology_of_kind(comm, T::topology_kind));
}

// Collective over `made`, which it returns. That may be null.
Ref<comm::Comm> with_topology(Ref<comm::Comm> made, std::shared_ptr<Topology> topology);

// Collective: a communicator of the first `count` ranks of `parent`, and null on the rest.
Ref<comm::Comm> first_ranks(comm::Comm& parent, int count);

}  // namespace vb::topo
