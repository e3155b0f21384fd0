// Under verbena-mpich, the profiler sits between a program for MPICH's ABI and the layer that converts it. A
// handle or a status passes through as it came, since each has a register or a stack slot of its own in both
// ABIs. Only what the profiler itself names or compares needs converting.
#pragma once

#include "mpi.h"
#include "mpich_abi/values.hpp"

namespace vb::profile {

inline bool mpich_abi() {
  static const bool other = [] {
    int major = 0, minor = 0;
    PMPI_Abi_get_version(&major, &minor);
    return major < 0;
  }();
  return other;
}

// A constant of the standard ABI, as the program's ABI has it. The casts are C's because they serve numbers
// and pointers.
template <class Family, class Value>
Value constant(Value standard) {
  return mpich_abi() ? (Value)Family::theirs((Count)standard) : standard;
}

inline MPI_Datatype datatype_at(const MPI_Datatype* types, int index) {
  return mpich_abi() ? reinterpret_cast<MPI_Datatype>(Count{reinterpret_cast<const int*>(types)[index]})
                     : types[index];
}

}  // namespace vb::profile
