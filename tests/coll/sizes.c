// An allreduce in which rank 0 has its own count, and comes so many seconds late.
//
//   sizes COUNT_OF_RANK_0 COUNT SECONDS
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
  static int data[1 << 16];
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (rank == 0) sleep(atoi(argv[3]));
  const int code =
      MPI_Allreduce(MPI_IN_PLACE, data, atoi(argv[rank == 0 ? 1 : 2]), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  return code != MPI_SUCCESS;
}
