// Rank 0 prints a line, and the last rank aborts. With an argument, std::cout has a buffer of its own.
#include <mpi.h>

#include <iostream>

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(argc == 1);
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == 0) std::cout << "out " << size << '\n';
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 42);
  return MPI_Finalize();
}
