#include "topo/topology.hpp"

#include "coll/construct.hpp"
#include "mpi_types.h"

namespace vb::topo {

const Neighbours& neighbours(const comm::Comm& comm) {
  if (!comm.topology) {
    throw_mpi_error(MPI_ERR_TOPOLOGY,
                    "the communicator has no topology; pass one from MPI_Cart_create or a graph constructor");
  }
  return topology_of(comm)->neighbours;
}

const Topology& topology_of_kind(const comm::Comm& comm, int kind) {
  const Topology* topology = topology_of(comm);
  if (topology != nullptr && topology->kind == kind) return *topology;
  throw_mpi_error(MPI_ERR_TOPOLOGY, "the communicator has {} topology; pass one from {}",
                  topology != nullptr ? "another kind of" : "no",
                  kind == MPI_CART    ? "MPI_Cart_create"
                  : kind == MPI_GRAPH ? "MPI_Graph_create"
                                      : "MPI_Dist_graph_create");
}

Ref<comm::Comm> with_topology(Ref<comm::Comm> made, std::shared_ptr<Topology> topology) {
  if (!made) return made;
  Neighbours& all = topology->neighbours;
  all.routes = coll::NeighbourRoutes::make(*made, all.sources, all.destinations, all.cartesian);
  made->topology = std::move(topology);
  return made;
}

Ref<comm::Comm> first_ranks(comm::Comm& parent, int count) {
  return coll::create(parent, count == parent.size() ? *parent.group : *parent.group->slice(0, 1, count));
}

}  // namespace vb::topo
