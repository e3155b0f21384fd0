// The Fortran procedures that MPI 3.0 removed. Their addresses are default integers.
#pragma once

#include <functional>

#include "fortran/callbacks.hpp"

namespace vb::fortran {

inline std::vector<MPI_Aint> widened(const int* places, int count) {
  return {places, places + std::max(count, 0)};
}

// Stores in a default integer what `pick` computes from the type's lower bound and extent.
int measure(MPI_Fint type, int* result, auto pick) {
  MPI_Aint lb = 0, extent = 0;
  const int code = MPI_Type_get_extent(handle<MPI_Datatype>(type), &lb, &extent);
  const MPI_Aint value = pick(lb, extent);
  *result = std::in_range<int>(value) ? static_cast<int>(value) : MPI_UNDEFINED;
  return code;
}

// The address relative to MPI_BOTTOM, cut to 32 bits. Differences of such addresses are still right.
inline int short_address(void* location, int* address) {
  *address = static_cast<int>(reinterpret_cast<MPI_Aint>(c_address(location)));
  return MPI_SUCCESS;
}

}  // namespace vb::fortran
