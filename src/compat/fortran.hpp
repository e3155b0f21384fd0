// What the layers' Fortran bindings add to Verbena's. They are compiled against the foreign library's types.
#pragma once

#include <cstring>

#pragma GCC visibility push(default)
#include "mpi-ext.h"
#pragma GCC visibility pop

#include "fortran/removed.hpp"

namespace vb::fortran {

// A status has the same bytes in C and in each Fortran binding. Those that mean "ignore" are at most 1 in C.
inline int copy_status(const void* from, void* to) {
  if (reinterpret_cast<std::uintptr_t>(from) <= 1 || reinterpret_cast<std::uintptr_t>(to) <= 1)
    return MPI_ERR_ARG;
  std::memcpy(to, from, sizeof(MPI_Status));
  return MPI_SUCCESS;
}

}  // namespace vb::fortran
