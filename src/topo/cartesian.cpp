#include "topo/cartesian.hpp"

#include <algorithm>

#include "coll/construct.hpp"
#include "topo/placement.hpp"

namespace vb::topo {
namespace {

Count wrap(Count coordinate, int length) { return (coordinate % length + length) % length; }

Placement grid_placement(const comm::Comm& parent, std::span<const int> dims, std::span<const int> periods) {
  const int count = grid_size(parent, dims);
  if (!may_reorder(parent)) return {};
  return place_grid({{dims.begin(), dims.end()}, {periods.begin(), periods.end()}, 0},
                    nodes_of_first(parent, count));
}

}  // namespace

Grid::Grid(std::vector<int> grid_dims, std::vector<int> grid_periods, int own_rank)
    : Topology(topology_kind),
      dims(std::move(grid_dims)),
      periods(std::move(grid_periods)),
      strides(dims.size(), 1) {
  for (std::size_t i = dims.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * dims[i - 1];
  for (std::size_t i = 0; i < dims.size(); ++i) {
    periods[i] = periods[i] != 0 ? 1 : 0;
    for (const int step : {-1, 1}) neighbours.sources.push_back(shifted(own_rank, i, step));
  }
  neighbours.destinations = neighbours.sources;
  neighbours.cartesian = true;
}

std::vector<int> Grid::coords_of(int rank) const {
  std::vector<int> coords(dims.size());
  for (std::size_t i = 0; i < dims.size(); ++i) coords[i] = rank / strides[i] % dims[i];
  return coords;
}

int Grid::rank_at(const int* coords) const {
  int rank = 0;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    rank = shifted(rank, i, coords[i]);
    if (rank != MPI_PROC_NULL) continue;
    throw_mpi_error(MPI_ERR_ARG, "coords[{}] is {} in a dimension that is not periodic; use 0 to {}", i,
                    coords[i], dims[i] - 1);
  }
  return rank;
}

int Grid::shifted(int rank, std::size_t dimension, Count steps) const {
  const int from = rank / strides[dimension] % dims[dimension];
  const Count to = wrap(from + steps, dims[dimension]);
  if (to != from + steps && periods[dimension] == 0) return MPI_PROC_NULL;
  return rank + static_cast<int>(to - from) * strides[dimension];
}

int grid_size(const comm::Comm& comm, std::span<const int> dims) {
  Count size = 1;
  for (const int length : dims) {
    if (length <= 0) throw_mpi_error(MPI_ERR_DIMS, "a dimension is {}; each must be 1 or more", length);
    size *= length;
    if (size > comm.size()) {
      throw_mpi_error(
          MPI_ERR_ARG,
          "the grid has more places than the communicator's {} ranks; choose dims with MPI_Dims_create",
          comm.size());
    }
  }
  return static_cast<int>(size);
}

Ref<comm::Comm> create_grid(comm::Comm& parent, std::span<const int> dims, std::span<const int> periods,
                            bool reorder) {
  const Ref<comm::Comm> made = placed_ranks(parent, grid_size(parent, dims),
                                            reorder ? grid_placement(parent, dims, periods) : Placement());
  if (!made) return nullptr;
  return with_topology(made, std::make_shared<Grid>(std::vector(dims.begin(), dims.end()),
                                                    std::vector(periods.begin(), periods.end()), made->rank));
}

int rank_in_grid(const comm::Comm& parent, std::span<const int> dims, std::span<const int> periods) {
  if (parent.rank >= grid_size(parent, dims)) return MPI_UNDEFINED;
  const Placement placement = grid_placement(parent, dims, periods);
  return placement.empty() ? parent.rank
                           : static_cast<int>(std::ranges::find(placement, parent.rank) - placement.begin());
}

Ref<comm::Comm> create_subgrid(comm::Comm& parent, const int* remain_dims) {
  const auto& grid = topology_as<Grid>(parent);
  const std::vector<int> own = grid.coords_of(parent.rank);
  std::vector<int> dims;
  std::vector<int> periods;
  std::vector<int> ranks{parent.rank};
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (remain_dims[i] == 0) continue;
    dims.push_back(grid.dims[i]);
    periods.push_back(grid.periods[i]);
    for (const int rank : std::exchange(ranks, {})) {
      for (int place = 0; place < grid.dims[i]; ++place)
        ranks.push_back(grid.shifted(rank, i, place - own[i]));
    }
  }
  Ref<comm::Comm> made = coll::create(parent, *include(*parent.group, ranks));
  return with_topology(made, std::make_shared<Grid>(std::move(dims), std::move(periods), made->rank));
}

}  // namespace vb::topo
