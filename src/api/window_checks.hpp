// The checks that one_sided.cpp and window.cpp share.
#pragma once

#include "api/checks.hpp"
#include "rma/window.hpp"

namespace vb::api {

// False for MPI_PROC_NULL. Throws for any other rank that is not in the window.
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
