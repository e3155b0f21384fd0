// What a tool does with a descriptor: it packs the data through plain C arguments.
#include <mpi-ext.h>

int pack_translated(const void* descriptor, int count, MPI_Fint datatype, void* packed, int size) {
  void* address = 0;
  MPI_Count newcount = 0, position = 0;
  MPI_Datatype given = MPI_Type_f2c(datatype), newtype = MPI_DATATYPE_NULL;
  MPIX_Descriptor_translate(descriptor, count, given, &address, &newcount, &newtype);
  MPI_Pack_c(address, newcount, newtype, packed, size, &position, MPI_COMM_SELF);
  if (newtype != given) MPI_Type_free(&newtype);
  return (int)position;
}
