// C's side of bindings_test.F90. Each function returns 1 if C saw what the standard says.
#include <mpi.h>

int c_sees_attribute_(const MPI_Fint* comm, const int* keyval, const MPI_Aint* expected) {
  MPI_Aint* value = 0;
  int flag = 0;
  MPI_Comm_get_attr(MPI_Comm_f2c(*comm), *keyval, &value, &flag);
  return flag && *value == *expected;
}

int c_sets_attribute_(const MPI_Fint* comm, const int* keyval, const MPI_Aint* pointer) {
  return MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *keyval, (void*)*pointer) == MPI_SUCCESS;
}

int c_sees_status_(const void* status, const int* tag, const int* f08) {
  MPI_Status converted;
  *f08 ? MPI_Status_f082c(status, &converted) : MPI_Status_f2c(status, &converted);
  return converted.MPI_TAG == *tag;
}

int c_sees_ignore_(const void* status, const void* statuses, const int* f08) {
  return *f08 ? status == MPI_F08_STATUS_IGNORE && statuses == MPI_F08_STATUSES_IGNORE
              : status == MPI_F_STATUS_IGNORE && statuses == MPI_F_STATUSES_IGNORE;
}
