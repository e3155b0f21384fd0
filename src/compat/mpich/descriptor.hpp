// The choice buffers of MPICH's mpi_f08. Its procedures are not BIND(C), so they get the compiler's own array
// descriptor, which this turns into C's.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "compat/fortran.hpp"

namespace vb::fortran {

// As gfortran lays it out since version 8.
struct GfortranDescriptor {
  struct Dimension {
    std::ptrdiff_t stride, lower_bound, upper_bound;
  };
  void* base_addr;
  std::ptrdiff_t offset;
  std::size_t elem_len;
  int version;
  unsigned char rank, type;
  short attribute;
  std::ptrdiff_t span;  // The bytes that a stride of 1 stands for.
  Dimension dim[CFI_MAX_RANK];
};

class GfortranChoice {
 public:
  explicit GfortranChoice(const GfortranDescriptor* given) : choice_(converted(*given)) {}
  operator void*() const { return fortran::c_address(choice_); }  // NOLINT(google-explicit-constructor)

 private:
  const CFI_cdesc_t* converted(const GfortranDescriptor& given) {
    // Other compilers have flags or a bound where gfortran has these fields.
    if (given.version != 0 || given.type == 0 || given.rank > CFI_MAX_RANK) {
      std::fputs(
          "verbena-mpich: the program's mpi_f08 is not gfortran's; build it with Verbena's mpifort, or with "
          "`use mpi`\n",
          stderr);
      std::abort();
    }
    auto* descriptor = reinterpret_cast<CFI_cdesc_t*>(storage_);
    descriptor->base_addr = given.base_addr;
    descriptor->elem_len = given.elem_len;
    descriptor->rank = static_cast<CFI_rank_t>(given.rank);
    for (int i = 0; i < given.rank; ++i) {
      const auto [stride, lower, upper] = given.dim[i];
      descriptor->dim[i] = {.extent = upper - lower + 1, .sm = stride * given.span};
    }
    return descriptor;
  }

  alignas(CFI_cdesc_t) std::byte storage_[sizeof(CFI_cdesc_t) + CFI_MAX_RANK * sizeof(CFI_dim_t)];
  api::Choice choice_;
};

}  // namespace vb::fortran
