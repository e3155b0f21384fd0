// The variables and helper functions that MPICH's mpi.h names. This file sees MPICH's types.
#include "compat/layer.hpp"

#pragma GCC visibility push(default)
#include "mpi.h"

extern "C" {
#include "symbols.inc"

// Programs pass on what they read here, so these hold the standard ABI's values.
int* unweighted asm("MPI_UNWEIGHTED") = MPI_UNWEIGHTED;
int* weights_empty asm("MPI_WEIGHTS_EMPTY") = MPI_WEIGHTS_EMPTY;
MPI_T_pvar_handle all_handles asm("MPI_T_PVAR_ALL_HANDLES") = MPI_T_PVAR_ALL_HANDLES;

// MPI_COMM_DUP_FN and its like.
int MPIR_Dup_fn(int /*object*/, int /*key*/, void* /*state*/, void* in, void** out, int* flag) {
  *out = in;
  *flag = 1;
  return MPI_SUCCESS;
}
}
#pragma GCC visibility pop
