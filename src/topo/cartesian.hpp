// Cartesian grids. Ranks run in row-major order.
#pragma once

#include <span>

#include "mpi_types.h"
#include "topo/topology.hpp"

namespace vb::topo {

struct Grid : Topology {
  static constexpr int topology_kind = MPI_CART;
  Grid(std::vector<int> dims, std::vector<int> periods, int own_rank);

  std::vector<int> coords_of(int rank) const;
  // Throws for a coordinate past an edge that does not wrap.
  int rank_at(const int* coords) const;
  // The rank `steps` along a dimension from `rank`, or MPI_PROC_NULL.
  int shifted(int rank, std::size_t dimension, Count steps) const;

  std::vector<int> dims, periods, strides;
};

// How many ranks the grid has. Throws unless it fits in `comm`.
int grid_size(const comm::Comm& comm, std::span<const int> dims);
Ref<comm::Comm> create_grid(comm::Comm& parent, std::span<const int> dims, std::span<const int> periods,
                            bool reorder);
// The rank that this process would get with `reorder`, or MPI_UNDEFINED.
int rank_in_grid(const comm::Comm& parent, std::span<const int> dims, std::span<const int> periods);
Ref<comm::Comm> create_subgrid(comm::Comm& parent, const int* remain_dims);

// Fills the zeros in `dims`, in falling order, with the least difference between the first and the last.
void balance_dims(int nodes, std::span<int> dims);

}  // namespace vb::topo
