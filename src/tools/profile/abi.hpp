// Under a layer, the profiler sits between a program for another ABI and the layer that converts it. A handle
// or a status passes through as it came, since each has a register or a stack slot of its own in every ABI.
// Only what the profiler itself names or compares needs converting.
#pragma once

#include <dlfcn.h>

#include <cstdint>

#include "compat/constants.hpp"
#include "mpi.h"

namespace vb::profile {

// A layer may be loaded and yet not stand before the standard ABI's library. Only a layer has no ABI version.
inline const compat::Constants& abi() {
  static const compat::Constants constants = [] {
    int major = 0, minor = 0;
    PMPI_Abi_get_version(&major, &minor);
    return major < 0 ? *static_cast<const compat::Constants*>(dlsym(RTLD_DEFAULT, "MPIX_Layer_constants"))
                     : compat::Constants{};
  }();
  return constants;
}

inline MPI_Datatype datatype_at(const MPI_Datatype* types, int index) {
  if (abi().handle_size == sizeof(MPI_Datatype)) return types[index];
  return reinterpret_cast<MPI_Datatype>(std::intptr_t{reinterpret_cast<const int*>(types)[index]});
}

}  // namespace vb::profile
