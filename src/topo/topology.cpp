#include "topo/topology.hpp"

#include "mpi_types.h"

namespace vb::topo {

const Neighbours& neighbours(const comm::Comm& comm) {
  if (!comm.topology) {
    fail(MPI_ERR_TOPOLOGY,
         "the communicator has no topology; pass one from MPI_Cart_create or a graph constructor");
  }
  return topology_of(comm)->neighbours;
}

}  // namespace vb::topo
