// The conversions of an ABI in which a handle is the same number in C and in Fortran.
#pragma once

#include <bit>

#include "fortran/callbacks.hpp"

namespace vb::fortran {

// The casts are C's because MPICH's handles are integers, and the standard ABI's are pointers.
template <class H>
H handle(MPI_Fint number) {
  return (H)std::uintptr_t{static_cast<Handle>(number)};
}
template <class H>
MPI_Fint number(H handle) {
  return static_cast<MPI_Fint>((std::uintptr_t)handle);
}

// On a little-endian machine, the address of C's handle is that of Fortran's.
template <class Function>
Function* stateless(Subroutine given) {
  static_assert(std::endian::native == std::endian::little);
  return reinterpret_cast<Function*>(given);
}

}  // namespace vb::fortran
