// Rank 0 prints three lines and flushes none. Then the last rank ends as the argument says, while the others
// begin to talk to every rank, and so run into its absence.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const char* fate = argv[1];
  int rank = 0, size = 0, sent[64] = {0}, received[64];
  puts("early");
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank == 0) {
    printf("out %d\n", size);
    fputs("err\n", stderr);
  }
  // UCX 1.13 fails an assertion if a peer dies before the answer to its request for a connection has been
  // sent. The later barriers complete the connections that the first has begun.
  for (int round = 0; round < 3; ++round) MPI_Barrier(MPI_COMM_WORLD);
  if (rank == size - 1) {
    if (strcmp(fate, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
    if (strcmp(fate, "error") == 0) MPI_Send(NULL, 0, MPI_INT, size, 0, MPI_COMM_WORLD);
    if (strcmp(fate, "kill") == 0) raise(SIGKILL);
    if (strcmp(fate, "crash") == 0 && prctl(PR_SET_DUMPABLE, 0) == 0) raise(SIGSEGV);
    if (strcmp(fate, "exit") == 0) exit(0);
    pause();
  }
  MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
  return MPI_Finalize();
}
