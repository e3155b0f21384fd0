// Process topologies and hardware topology.
#include <algorithm>

#include "api/communicators.hpp"
#include "topo/cartesian.hpp"
#include "topo/graph.hpp"
#include "topo/hardware.hpp"

namespace vb::api {
namespace {

using comm::Comm;
using topo::DistributedGraph;
using topo::Graph;
using topo::Grid;
using topo::topology_as;
using Ints = std::span<const int>;

int count_of(Ints values) { return static_cast<int>(values.size()); }

// Copies as many items as fit.
void copy_out(Ints values, int capacity, int* out, const char* name) {
  const std::span<int> fitting = checked_array(out, std::min(capacity, count_of(values)), name);
  std::copy_n(values.begin(), fitting.size(), fitting.begin());
}

int rank_among_first(const Comm& comm, int count) { return comm.rank < count ? comm.rank : MPI_UNDEFINED; }

void topo_test(const Comm& comm, int& kind) {
  kind = comm.topology ? topo::topology_of(comm)->kind : MPI_UNDEFINED;
}
void get_hw_resource_info(MPI_Info& info) { info = grant(*topo::resource_info()); }

// Cartesian grids.

void dims_create(int nodes, int ndims, int* dims) {
  check_not_negative(ndims, "ndims", MPI_ERR_DIMS);
  topo::balance_dims(nodes, checked_array(dims, ndims, "dims"));
}

void cart_create(Comm& parent, int /*ndims*/, Ints dims, Ints periods, int reorder, MPI_Comm& handle) {
  hand_out(handle, nullptr,
           [&] { return topo::create_grid(intracomm(parent), dims, periods, reorder != 0); });
}

void cart_sub(Comm& parent, const int* remain_dims, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] {
    checked_array(remain_dims, count_of(topology_as<Grid>(parent).dims), "remain_dims");
    return topo::create_subgrid(parent, remain_dims);
  });
}

void cart_map(Comm& comm, int /*ndims*/, Ints dims, Ints periods, int& rank) {
  rank = topo::rank_in_grid(intracomm(comm), dims, periods);
}

void cartdim_get(const Comm& comm, int& ndims) { ndims = count_of(topology_as<Grid>(comm).dims); }

void cart_coords(const Comm& comm, int rank, int maxdims, int* coords) {
  const auto& grid = topology_as<Grid>(comm);
  if (!is_peer(rank, comm)) reject_rank(rank, "rank", comm, MPI_ERR_RANK);
  if (maxdims < count_of(grid.dims)) {
    throw_mpi_error(MPI_ERR_ARG, "maxdims is {}; pass arrays for the grid's {} dimensions", maxdims,
                    grid.dims.size());
  }
  copy_out(grid.coords_of(rank), maxdims, coords, "coords");
}

void cart_get(const Comm& comm, int maxdims, int* dims, int* periods, int* coords) {
  cart_coords(comm, comm.rank, maxdims, coords);
  copy_out(topology_as<Grid>(comm).dims, maxdims, dims, "dims");
  copy_out(topology_as<Grid>(comm).periods, maxdims, periods, "periods");
}

void cart_rank(const Comm& comm, const int* coords, int& rank) {
  const auto& grid = topology_as<Grid>(comm);
  rank = grid.rank_at(checked_array(coords, count_of(grid.dims), "coords").data());
}

void cart_shift(const Comm& comm, int direction, int disp, int& source, int& dest) {
  const auto& grid = topology_as<Grid>(comm);
  if (direction < 0 || direction >= count_of(grid.dims)) {
    throw_mpi_error(MPI_ERR_ARG, "direction is {}, but the grid has {} dimensions; count them from 0",
                    direction, grid.dims.size());
  }
  source = grid.shifted(comm.rank, direction, -Count{disp});
  dest = grid.shifted(comm.rank, direction, disp);
}

// Graphs.

void graph_create(Comm& parent, int /*nodes*/, Ints index, const int* edges, int /*reorder*/,
                  MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] { return topo::create_graph(intracomm(parent), index, edges); });
}

void graph_map(Comm& comm, int /*nodes*/, Ints index, const int* edges, int& rank) {
  rank = rank_among_first(comm, count_of(Graph(intracomm(comm), index, edges).index));
}

void graphdims_get(const Comm& comm, int& nodes, int& edges) {
  nodes = count_of(topology_as<Graph>(comm).index);
  edges = count_of(topology_as<Graph>(comm).edges);
}

void graph_get(const Comm& comm, int maxindex, int maxedges, int* index, int* edges) {
  copy_out(topology_as<Graph>(comm).index, maxindex, index, "indx");
  copy_out(topology_as<Graph>(comm).edges, maxedges, edges, "edges");
}

void graph_neighbors_count(const Comm& comm, int rank, int& count) {
  count = count_of(topology_as<Graph>(comm).neighbours_of(rank));
}

void graph_neighbors(const Comm& comm, int rank, int capacity, int* neighbours) {
  copy_out(topology_as<Graph>(comm).neighbours_of(rank), capacity, neighbours, "neighbors");
}

// Distributed graphs.

void dist_graph_create_adjacent(Comm& parent, int /*indegree*/, Ints sources, const int* source_weights,
                                int /*outdegree*/, Ints destinations, const int* destination_weights,
                                const comm::Info* info, int /*reorder*/, MPI_Comm& handle) {
  hand_out(handle, info, [&] {
    return topo::create_adjacent_graph(intracomm(parent), {sources, source_weights},
                                       {destinations, destination_weights});
  });
}

void dist_graph_create(Comm& parent, int /*n*/, Ints sources, Ints degrees, const int* destinations,
                       const int* weights, const comm::Info* info, int reorder, MPI_Comm& handle) {
  hand_out(handle, info, [&] {
    Count edges = 0;
    for (const int degree : degrees) {
      check_not_negative(degree, "a degree", MPI_ERR_ARG);
      edges += degree;
    }
    return topo::create_distributed_graph(intracomm(parent), sources, degrees,
                                          {checked_array(destinations, edges, "destinations"), weights},
                                          reorder != 0);
  });
}

void dist_graph_neighbors_count(const Comm& comm, int& indegree, int& outdegree, int& weighted) {
  const auto& graph = topology_as<DistributedGraph>(comm);
  indegree = count_of(graph.neighbours.sources);
  outdegree = count_of(graph.neighbours.destinations);
  weighted = graph.weighted ? 1 : 0;
}

void dist_graph_neighbors(const Comm& comm, int maxindegree, int* sources, int* source_weights,
                          int maxoutdegree, int* destinations, int* destination_weights) {
  const auto& graph = topology_as<DistributedGraph>(comm);
  const auto wanted = [](const int* weights) {
    return weights != MPI_UNWEIGHTED && weights != MPI_WEIGHTS_EMPTY;
  };
  copy_out(graph.neighbours.sources, maxindegree, sources, "sources");
  copy_out(graph.neighbours.destinations, maxoutdegree, destinations, "destinations");
  if (wanted(source_weights)) copy_out(graph.source_weights, maxindegree, source_weights, "sourceweights");
  if (wanted(destination_weights))
    copy_out(graph.destination_weights, maxoutdegree, destination_weights, "destweights");
}

}  // namespace
}  // namespace vb::api

#include "entries/topologies.inc"
