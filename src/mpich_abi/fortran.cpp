// The procedures of MPICH's mpif.h and mpi module: Verbena's Fortran bindings, compiled against MPICH's
// types.
#pragma GCC visibility push(default)
#include "mpi-ext.h"
#pragma GCC visibility pop

#include "fortran/callbacks.hpp"

#pragma GCC visibility push(default)
// The common blocks of the sentinels. A program's own copies take their place.
extern "C" {
struct Sentinels {
  MPI_Fint bottom, in_place;
  MPI_Status status_ignore;
} mpipriv1_;
struct ArraySentinels {
  MPI_Status statuses_ignore;
  MPI_Fint errcodes_ignore;
} mpipriv2_;
char mpiprivc_[2];
MPI_Fint mpifcmb5_, mpifcmb9_, mpifcmba_;  // MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY, MPI_BUFFER_AUTOMATIC.

MPI_Fint* MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore.MPI_internal;
MPI_Fint* MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore.MPI_internal;
}
#pragma GCC visibility pop

namespace vb::fortran {

inline void* c_address(void* given) {
  if (given == &mpipriv1_.bottom) return MPI_BOTTOM;
  return given == &mpipriv1_.in_place ? MPI_IN_PLACE : given == &mpifcmba_ ? MPI_BUFFER_AUTOMATIC : given;
}
inline MPI_Status* status(MPI_Status* given) {
  return given == &mpipriv1_.status_ignore || given == &mpipriv2_.statuses_ignore ? MPI_STATUS_IGNORE : given;
}
inline int* weights(int* given) {
  return given == &mpifcmb5_ ? MPI_UNWEIGHTED : given == &mpifcmb9_ ? MPI_WEIGHTS_EMPTY : given;
}
inline int* errcodes(int* given) { return given == &mpipriv2_.errcodes_ignore ? MPI_ERRCODES_IGNORE : given; }
inline bool no_words(const char* given) { return given == &mpiprivc_[0] || given == &mpiprivc_[1]; }

namespace {

std::vector<MPI_Aint> widened(const int* places, int count) { return {places, places + std::max(count, 0)}; }

// Stores in a default integer what `pick` computes from the type's lower bound and extent.
int measure(MPI_Datatype type, int* result, auto pick) {
  MPI_Aint lb = 0, extent = 0;
  const int code = MPI_Type_get_extent(type, &lb, &extent);
  *result = static_cast<int>(pick(lb, extent));
  return code;
}

// The address relative to MPI_BOTTOM, cut to 32 bits. Differences of such addresses are still right.
int short_address(void* location, int* address) {
  *address = static_cast<int>(reinterpret_cast<MPI_Aint>(c_address(location)));
  return MPI_SUCCESS;
}

}  // namespace
}  // namespace vb::fortran

#pragma GCC visibility push(default)
#include "entries/mpich_fortran.inc"

namespace vb::fortran {

#define REMOVED(name, call, ...)                                             \
  extern "C" void pmpi_##name##_(__VA_ARGS__, int* error) { *error = call; } \
  extern "C" [[gnu::weak, gnu::alias("pmpi_" #name "_")]] void mpi_##name##_(__VA_ARGS__, int*);

REMOVED(address, short_address(location, address), void* location, int* address)
REMOVED(errhandler_create, MPI_Comm_create_errhandler(function, made), MPI_Comm_errhandler_function* function,
        int* made)
REMOVED(errhandler_get, MPI_Comm_get_errhandler(*comm, handler), int* comm, int* handler)
REMOVED(errhandler_set, MPI_Comm_set_errhandler(*comm, *handler), int* comm, int* handler)
REMOVED(type_extent, measure(*type, extent, [](MPI_Aint, MPI_Aint size) { return size; }), int* type,
        int* extent)
REMOVED(type_lb, measure(*type, lb, [](MPI_Aint first, MPI_Aint) { return first; }), int* type, int* lb)
REMOVED(type_ub, measure(*type, ub, std::plus()), int* type, int* ub)
REMOVED(type_hvector, MPI_Type_create_hvector(*count, *length, *stride, *type, made), int* count, int* length,
        int* stride, int* type, int* made)
REMOVED(type_hindexed, MPI_Type_create_hindexed(*count, lengths, widened(places, *count).data(), *type, made),
        int* count, int* lengths, int* places, int* type, int* made)
REMOVED(type_struct, MPI_Type_create_struct(*count, lengths, widened(places, *count).data(), types, made),
        int* count, int* lengths, int* places, int* types, int* made)

}  // namespace vb::fortran
#pragma GCC visibility pop
