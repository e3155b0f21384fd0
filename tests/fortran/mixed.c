// One program with every binding in it. The names that gfortran does not make are called from here.
#include <mpi.h>

typedef void Send(void*, void*, void*, void*, void*, void*, void*);
Send MPI_SEND, mpi_send_f08_, mpi_send_f_;
void MPI_COMM_RANK(void*, void*, void*);
void f08(void), module(void), descriptors(void), descriptors_free(void), fixed(void), free_form(void),
    bare(void), doubled(void);

int main(void) {
  int rank = -1, zero = 0, nobody = MPI_PROC_NULL, e = -1;
  MPI_Init(0, 0);
  void (*const callers[])(void) = {f08,   module,    descriptors, descriptors_free,
                                   fixed, free_form, bare,        doubled};
  for (int i = 0; i < 8; ++i) callers[i]();
  MPI_Fint self = MPI_Comm_c2f(MPI_COMM_SELF), byte = MPI_Type_c2f(MPI_BYTE);
  MPI_COMM_RANK(&self, &rank, &e);
  Send* const sends[] = {MPI_SEND, mpi_send_f08_, mpi_send_f_};
  for (int i = 0; i < 3; ++i) sends[i](&zero, &zero, &byte, &nobody, &zero, &self, &e);
  MPI_Finalize();
  return rank != 0 || e != MPI_SUCCESS;
}
