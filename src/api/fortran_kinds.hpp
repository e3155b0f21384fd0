// Flags such as -fdefault-real-8 change the size of a Fortran program's variables, but not of MPI_REAL. A
// binding that sees such a mismatch passes on a marked datatype, which the call then refuses by its usual
// path.
#pragma once

#include <ISO_Fortran_binding.h>

#include "mpi_types.h"

// Gives `datatype`, or a marked handle if it cannot mean the numbers in `buffer`. `count` is -1 if the call
// has no single one, and `op` is null if it has none.
extern "C" [[gnu::visibility("default")]] MPI_Datatype MPIX_F_check_kind(const CFI_cdesc_t* buffer,
                                                                         MPI_Count count,
                                                                         MPI_Datatype datatype, MPI_Op op);

namespace vb::api {

// Throws if the datatype argument `name` is marked.
void reject_other_kind(const void* handle, const char* name);

}  // namespace vb::api
