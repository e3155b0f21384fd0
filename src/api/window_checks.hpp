// What the one-sided areas check alike.
#pragma once

#include "api/checks.hpp"
#include "rma/window.hpp"

namespace vb::api {

// False for MPI_PROC_NULL.
inline bool is_target(int rank, const rma::Window& window) {
  if (window.has_rank(rank)) [[likely]]
    return true;
  if (rank != MPI_PROC_NULL) {
    throw_mpi_error(MPI_ERR_RANK, "the target is rank {}, but the window has {} ranks; use 0 to {}", rank,
                    window.ranks, window.ranks - 1);
  }
  return false;
}

}  // namespace vb::api
