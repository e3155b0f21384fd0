// The C procedures that MPI 3.0 removed. This file is compiled with the mpi1/mpi.h of each ABI.
#pragma GCC visibility push(default)
#include "mpi1/mpi.h"

#define WITH_ALIAS(name) \
  extern __typeof__(PMPI_##name) MPI_##name __attribute__((weak, alias("PMPI_" #name)));
WITH_ALIAS(Address)
WITH_ALIAS(Errhandler_create)
WITH_ALIAS(Errhandler_get)
WITH_ALIAS(Errhandler_set)
WITH_ALIAS(Type_extent)
WITH_ALIAS(Type_lb)
WITH_ALIAS(Type_ub)
WITH_ALIAS(Type_hvector)
WITH_ALIAS(Type_hindexed)
WITH_ALIAS(Type_struct)

int PMPI_Address(void* location, MPI_Aint* address) { return PMPI_Get_address(location, address); }

int PMPI_Errhandler_create(MPI_Handler_function* function, MPI_Errhandler* errhandler) {
  return PMPI_Comm_create_errhandler(function, errhandler);
}
int PMPI_Errhandler_get(MPI_Comm comm, MPI_Errhandler* errhandler) {
  return PMPI_Comm_get_errhandler(comm, errhandler);
}
int PMPI_Errhandler_set(MPI_Comm comm, MPI_Errhandler errhandler) {
  return PMPI_Comm_set_errhandler(comm, errhandler);
}

int PMPI_Type_extent(MPI_Datatype datatype, MPI_Aint* extent) {
  MPI_Aint lb = 0;
  return PMPI_Type_get_extent(datatype, &lb, extent);
}
int PMPI_Type_lb(MPI_Datatype datatype, MPI_Aint* displacement) {
  MPI_Aint extent = 0;
  return PMPI_Type_get_extent(datatype, displacement, &extent);
}
int PMPI_Type_ub(MPI_Datatype datatype, MPI_Aint* displacement) {
  MPI_Aint lb = 0;
  const int code = PMPI_Type_get_extent(datatype, &lb, displacement);
  if (code == MPI_SUCCESS) *displacement += lb;
  return code;
}

int PMPI_Type_hvector(int count, int length, MPI_Aint stride, MPI_Datatype oldtype, MPI_Datatype* newtype) {
  return PMPI_Type_create_hvector(count, length, stride, oldtype, newtype);
}
int PMPI_Type_hindexed(int count, const int lengths[], const MPI_Aint displacements[], MPI_Datatype oldtype,
                       MPI_Datatype* newtype) {
  return PMPI_Type_create_hindexed(count, lengths, displacements, oldtype, newtype);
}
int PMPI_Type_struct(int count, const int lengths[], const MPI_Aint displacements[],
                     const MPI_Datatype types[], MPI_Datatype* newtype) {
  return PMPI_Type_create_struct(count, lengths, displacements, types, newtype);
}
#pragma GCC visibility pop
