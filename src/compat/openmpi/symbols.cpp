// The variables and helper functions that Open MPI's mpi.h names. This file sees Open MPI's types.
#include "compat/layer.hpp"
#include "compat/openmpi/objects.hpp"

#pragma GCC visibility push(default)
#include "mpi.h"

extern "C" {
#include "symbols.inc"

int OMPI_C_MPI_DUP_FN(void* /*object*/, int /*key*/, void* /*state*/, void* in, void** out, int* flag) {
  *out = in;
  *flag = 1;
  return MPI_SUCCESS;
}
int OMPI_C_MPI_NULL_COPY_FN(void* /*object*/, int /*key*/, void* /*state*/, void* /*in*/, void** /*out*/,
                            int* flag) {
  *flag = 0;
  return MPI_SUCCESS;
}
int OMPI_C_MPI_NULL_DELETE_FN() { return MPI_SUCCESS; }

#define ALIAS(owner, role) \
  [[gnu::alias("OMPI_C_MPI_" #role)]] decltype(OMPI_C_MPI_##role) OMPI_C_MPI_##owner##_##role;
#define ALIASES(owner) ALIAS(owner, DUP_FN) ALIAS(owner, NULL_COPY_FN) ALIAS(owner, NULL_DELETE_FN)
ALIASES(COMM)
ALIASES(TYPE)
ALIASES(WIN)

// Open MPI 4's library of C++ bindings stores into the first when it starts, and binds the others at load.
alignas(64) char ompi_mpi_errors_throw_exceptions[1024];
alignas(64) char ompi_errcodes_intern[256], ompi_registered_datareps[256];
int ompi_errcode_intern_lastused;
}
#pragma GCC visibility pop

namespace vb::compat {

PredefinedObjects::PredefinedObjects() {
  for (const auto& [object, handle] : objects) {
    const auto address = reinterpret_cast<Count>(object);
    slots_.at(slot_of(address)) = {address, handle};
    if (addresses_.at(handle) == 0) addresses_.at(handle) = address;
  }
}

}  // namespace vb::compat
