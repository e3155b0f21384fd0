// The procedures that Fortran programs call, under all their linker names. Each calls the C function of its
// own name, which is how a tool written in C sees Fortran's calls.
#include "api/fortran_kinds.hpp"
#include "fortran/handles.hpp"
#include "fortran/removed.hpp"

namespace vb::fortran {

using api::Choice;

inline void* c_address(void* given) { return api::c_address(given); }

inline MPI_Status* status(MPI_Status* given) {
  const auto among = [given](const FortranStatuses& sentinels) {
    return reinterpret_cast<std::uintptr_t>(given) - reinterpret_cast<std::uintptr_t>(&sentinels) <
           sizeof sentinels;
  };
  return among(MPIX_F_statuses) || among(MPIX_F08_statuses) ? MPI_STATUS_IGNORE : given;
}

inline int* weights(int* given) {
  if (given == &MPIX_F_sentinels.unweighted) return MPI_UNWEIGHTED;
  return given == &MPIX_F_sentinels.weights_empty ? MPI_WEIGHTS_EMPTY : given;
}

inline int* errcodes(int* given) {
  return given == &MPIX_F_sentinels.errcodes_ignore ? MPI_ERRCODES_IGNORE : given;
}

inline bool no_words(const char* given) {
  return given == &MPIX_F_arguments[0] || given == &MPIX_F_arguments[1];
}

}  // namespace vb::fortran

#pragma GCC visibility push(default)
#include "entries/fortran_bindings.inc"
#pragma GCC visibility pop
