// The procedures of MPICH's three Fortran bindings.
#include "compat/mpich/descriptor.hpp"
#include "fortran/handles.hpp"

#define LINK_CONSTANT(name) f08_##name asm("__mpi_f08_link_constants_MOD_mpi_" #name)

#pragma GCC visibility push(default)
// The sentinels. A program's own copies take their place.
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

MPI_Fint MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
MPI_Status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
MPI_Fint LINK_CONSTANT(buffer_automatic), LINK_CONSTANT(errcodes_ignore), LINK_CONSTANT(unweighted),
    LINK_CONSTANT(weights_empty);
char LINK_CONSTANT(argv_null), LINK_CONSTANT(argvs_null);

MPI_Fint* MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore.MPI_internal;
MPI_Fint* MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore.MPI_internal;
MPI_Status* MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_Status* MPI_F08_STATUSES_IGNORE = &MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
}
#pragma GCC visibility pop

namespace vb::fortran {

inline bool is_one_of(const void* given, const auto&... sentinels) { return ((given == &sentinels) || ...); }

inline void* c_address(void* given) {
  if (is_one_of(given, mpipriv1_.bottom, MPIR_F08_MPI_BOTTOM)) return MPI_BOTTOM;
  if (is_one_of(given, mpipriv1_.in_place, MPIR_F08_MPI_IN_PLACE)) return MPI_IN_PLACE;
  return is_one_of(given, mpifcmba_, f08_buffer_automatic) ? MPI_BUFFER_AUTOMATIC : given;
}
inline MPI_Status* status(MPI_Status* given) {
  const bool ignored = is_one_of(given, mpipriv1_.status_ignore, mpipriv2_.statuses_ignore,
                                 MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
  return ignored ? MPI_STATUS_IGNORE : given;
}
inline int* weights(int* given) {
  if (is_one_of(given, mpifcmb5_, f08_unweighted)) return MPI_UNWEIGHTED;
  return is_one_of(given, mpifcmb9_, f08_weights_empty) ? MPI_WEIGHTS_EMPTY : given;
}
inline int* errcodes(int* given) {
  return is_one_of(given, mpipriv2_.errcodes_ignore, f08_errcodes_ignore) ? MPI_ERRCODES_IGNORE : given;
}
inline bool no_words(const char* given) {
  return is_one_of(given, mpiprivc_[0], mpiprivc_[1], f08_argv_null, f08_argvs_null);
}

}  // namespace vb::fortran

#pragma GCC visibility push(default)
#include "fortran.inc"
#pragma GCC visibility pop
