// How long a collective's arrays are, for code that sits on top of the C API and must not be seen by tools.
#pragma once

#include "mpi.h"

namespace vb::api {

struct Peers {
  int sources = 0, destinations = 0;
};

inline Peers all_peers(MPI_Comm comm) {
  int inter = 0, size = 0;
  if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &inter) != MPI_SUCCESS) return {};
  (inter != 0 ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
  return {size, size};
}

inline Peers neighbours(MPI_Comm comm, int topology) {
  Peers peers;
  int number = 0;
  if (topology == MPI_CART) {
    PMPI_Cartdim_get(comm, &number);
    peers = {2 * number, 2 * number};
  } else if (topology == MPI_GRAPH) {
    PMPI_Comm_rank(comm, &number);
    PMPI_Graph_neighbors_count(comm, number, &peers.sources);
    peers.destinations = peers.sources;
  } else if (topology == MPI_DIST_GRAPH) {
    PMPI_Dist_graph_neighbors_count(comm, &peers.sources, &peers.destinations, &number);
  }
  return peers;
}

inline Peers neighbours(MPI_Comm comm) {
  int topology = MPI_UNDEFINED;
  if (comm != MPI_COMM_NULL) PMPI_Topo_test(comm, &topology);
  return neighbours(comm, topology);
}

}  // namespace vb::api
