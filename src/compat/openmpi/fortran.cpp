// The procedures of Open MPI's three Fortran bindings. None has array descriptors.
#include "compat/fortran.hpp"

#include "compat/layer.hpp"
#include "compat/openmpi/objects.hpp"

#pragma GCC visibility push(default)
// The common blocks of the sentinels. A program's own copies take their place.
extern "C" {
MPI_Fint mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_, mpi_fortran_unweighted_,
    mpi_fortran_weights_empty_;
char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
MPI_Status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;

MPI_Fint* MPI_F_STATUS_IGNORE = &mpi_fortran_status_ignore_.MPI_SOURCE;
MPI_Fint* MPI_F_STATUSES_IGNORE = &mpi_fortran_statuses_ignore_.MPI_SOURCE;
MPI_Status* MPI_F08_STATUS_IGNORE = &mpi_fortran_status_ignore_;
MPI_Status* MPI_F08_STATUSES_IGNORE = &mpi_fortran_statuses_ignore_;
}
#pragma GCC visibility pop

namespace vb::compat {
#include "families.inc"
}

namespace vb::fortran {

inline void* c_address(void* given) {
  return given == &mpi_fortran_bottom_ ? MPI_BOTTOM : given == &mpi_fortran_in_place_ ? MPI_IN_PLACE : given;
}
inline MPI_Status* status(MPI_Status* given) {
  const bool ignored = given == &mpi_fortran_status_ignore_ || given == &mpi_fortran_statuses_ignore_;
  return ignored ? MPI_STATUS_IGNORE : given;
}
inline int* weights(int* given) {
  if (given == &mpi_fortran_unweighted_) return MPI_UNWEIGHTED;
  return given == &mpi_fortran_weights_empty_ ? MPI_WEIGHTS_EMPTY : given;
}
inline int* errcodes(int* given) {
  return given == &mpi_fortran_errcodes_ignore_ ? MPI_ERRCODES_IGNORE : given;
}
inline bool no_words(const char* given) {
  return given == &mpi_fortran_argv_null_ || given == &mpi_fortran_argvs_null_;
}

// Fortran numbers the predefined handles of each type from 0. The others have Verbena's numbers.
template <class H>
using FamilyOf = decltype(compat::family_of(H{}));

template <class H>
[[gnu::noinline]] H handle(MPI_Fint number) {
  return reinterpret_cast<H>(compat::predefined_objects.theirs(FamilyOf<H>::ours(number)));
}
template <class H>
[[gnu::noinline]] MPI_Fint number(H handle) {
  const Count standard = compat::predefined_objects.ours(reinterpret_cast<Count>(handle));
  return standard == 0 ? -1 : static_cast<MPI_Fint>(FamilyOf<H>::theirs(standard));
}

inline void on_operation(Subroutine given, void* in, void* inout, int* length, MPI_Datatype* type) {
  MPI_Fint datatype = number(*type);
  reinterpret_cast<void (*)(void*, void*, int*, MPI_Fint*)>(given)(in, inout, length, &datatype);
}
template <class H>
void on_error(Subroutine given, H* object, int* code) {
  MPI_Fint owner = number(*object);
  reinterpret_cast<void (*)(MPI_Fint*, int*)>(given)(&owner, code);
}
template <class H>
consteval auto adapter_for(void (* /*error_handler*/)(H*, int*, ...)) {
  return on_error<H>;
}
consteval auto adapter_for(MPI_User_function* /*operation*/) { return on_operation; }

template <class Function>
Function* stateless(Subroutine given) {
  return compat::adapted<Function, adapter_for(static_cast<Function*>(nullptr))>(given);
}

}  // namespace vb::fortran

#pragma GCC visibility push(default)
#include "fortran.inc"
#pragma GCC visibility pop
