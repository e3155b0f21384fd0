// What the calls on files check alike.
#pragma once

#include "api/checks.hpp"
#include "io/file.hpp"

namespace vb::api {

inline void check_not_sequential(const io::File& file) {
  if ((file.amode & MPI_MODE_SEQUENTIAL) != 0)
    throw_mpi_error(MPI_ERR_UNSUPPORTED_OPERATION,
                    "the file was opened with MPI_MODE_SEQUENTIAL; use its shared pointer");
}

inline void check_writable(const io::File& file) {
  if ((file.amode & MPI_MODE_RDONLY) != 0)
    throw_mpi_error(MPI_ERR_READ_ONLY,
                    "the file was opened with MPI_MODE_RDONLY; open it with MPI_MODE_RDWR");
}

}  // namespace vb::api
