// What the C library and the Fortran bindings share.
#pragma once

#include "dtype/section.hpp"
#include "mpi_types.h"

// The common blocks that hold Fortran's sentinels, in the order of generator/fortran_modules.py. A program's
// own copies take the place of the library's.
#pragma GCC visibility push(default)
extern "C" {
extern struct FortranSentinels {
  MPI_Fint bottom, in_place, buffer_automatic, unweighted, weights_empty, errcodes_ignore;
} MPIX_F_sentinels;
extern struct FortranStatuses { MPI_Status ignore, all_ignore; } MPIX_F_statuses, MPIX_F08_statuses;
extern char MPIX_F_arguments[2];  // MPI_ARGV_NULL and MPI_ARGVS_NULL.

// Fortran's attributes are integers. The binding passes this cell's address as the value to set or the place
// to get to. A callback finds the attribute here, and may give the cell's address as the copy.
extern __thread MPI_Aint MPIX_F_attribute;
}
#pragma GCC visibility pop

namespace vb::api {

// C's value for a Fortran program's buffer address.
inline void* c_address(void* address) {
  static_assert(offsetof(FortranSentinels, buffer_automatic) == 2 * sizeof(MPI_Fint));
  const auto offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(&MPIX_F_sentinels);
  // MPI_BOTTOM, MPI_IN_PLACE and MPI_BUFFER_AUTOMATIC are 0, 1 and 2.
  return offset < 3 * sizeof(MPI_Fint) ? reinterpret_cast<void*>(offset / sizeof(MPI_Fint)) : address;
}

// A choice buffer that came with a descriptor. It converts to what a C function takes.
class Choice {
 public:
  [[gnu::always_inline]] explicit Choice(const CFI_cdesc_t* descriptor)
      : section_(*descriptor),
        address_(has_gaps(*descriptor) ? section_.token() : c_address(descriptor->base_addr)) {}
  Choice(const Choice&) = delete;
  Choice& operator=(const Choice&) = delete;
  operator void*() const { return address_; }  // NOLINT(google-explicit-constructor)

 private:
  // The last extent of an assumed-size array is -1.
  static bool has_gaps(const CFI_cdesc_t& descriptor) {
    auto step = static_cast<CFI_index_t>(descriptor.elem_len);
    bool gaps = false;
    for (int i = 0; i < descriptor.rank; ++i) {
      const CFI_dim_t& dimension = descriptor.dim[i];
      if (dimension.extent <= 0) return false;
      gaps |= dimension.sm != step && dimension.extent > 1;
      step *= dimension.extent;
    }
    return gaps;
  }

  dtype::Section section_;
  void* address_;
};

}  // namespace vb::api
