// A tool that prints each call that it sees. With FORTRAN_NAMES it takes Fortran's names as well as C's.
#include <mpi.h>
#include <stdio.h>

#define RANK(name, twin)                       \
  void twin(void*, void*, void*);              \
  void name(void* comm, void* rank, void* e) { \
    puts(#name);                               \
    twin(comm, rank, e);                       \
  }
#define SEND(name, twin)                                                                      \
  void twin(void*, void*, void*, void*, void*, void*, void*);                                 \
  void name(void* buf, void* count, void* type, void* dest, void* tag, void* comm, void* e) { \
    puts(#name);                                                                              \
    twin(buf, count, type, dest, tag, comm, e);                                               \
  }

#ifdef FORTRAN_NAMES
RANK(mpi_comm_rank_f08_, pmpi_comm_rank_f08_)
RANK(mpi_comm_rank_, pmpi_comm_rank_)
RANK(mpi_comm_rank, pmpi_comm_rank)
RANK(mpi_comm_rank__, pmpi_comm_rank__)
RANK(MPI_COMM_RANK, PMPI_COMM_RANK)
SEND(mpi_send_f08ts_, pmpi_send_f08ts_)
SEND(mpi_send_fts_, pmpi_send_fts_)
SEND(mpi_send_f08_, pmpi_send_f08_)
SEND(mpi_send_f_, pmpi_send_f_)
SEND(mpi_send_, pmpi_send_)
SEND(mpi_send, pmpi_send)
SEND(mpi_send__, pmpi_send__)
SEND(MPI_SEND, PMPI_SEND)
#endif

int MPI_Comm_rank(MPI_Comm comm, int* rank) {
  puts("MPI_Comm_rank");
  return PMPI_Comm_rank(comm, rank);
}

int MPI_Send(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm) {
  puts("MPI_Send");
  return PMPI_Send(buf, count, datatype, dest, tag, comm);
}
