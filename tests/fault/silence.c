// silence SECONDS: each rank prints its rank and pid, computes for that long without MPI, and prints how many
// ranks it then knows to have failed and when it first knew of one, in seconds of the system's clock. They
// end with a barrier among the survivors.
#include <mpi-ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// This is local, and makes no progress.
static int failures(void) {
  MPI_Group failed;
  int count = 0;
  MPIX_Comm_get_failed(MPI_COMM_WORLD, &failed);
  MPI_Group_size(failed, &count);
  MPI_Group_free(&failed);
  return count;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  printf("ready %d %d\n", rank, getpid());
  double first = 0;
  for (const double end = now() + strtod(argv[1], NULL); now() < end;) {
    if (first == 0 && failures() != 0) first = now();
  }
  MPI_Comm rest;
  MPIX_Comm_shrink(MPI_COMM_WORLD, &rest);
  printf("failed %d %f\n", failures(), first);
  MPI_Barrier(rest);
  return MPI_Finalize();
}
