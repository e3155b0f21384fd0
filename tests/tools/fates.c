// A job that ends as its argument says. With none, each rank prints its number, its host, its program's
// number and its netmod to the next rank.
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const char* fate = argc > 1 ? argv[1] : "";
  int rank = 0, size = 0, sum = 0, length = 0, *appnum = NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (sum != size * (size - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Barrier(MPI_COMM_WORLD);

  if (strcmp(fate, "kill") == 0 || strcmp(fate, "abort") == 0) {
    // The others send nothing more, so no connection of theirs can tell them.
    if (rank == 2) {
      usleep(200000);
      *fate == 'k' ? raise(SIGKILL) : MPI_Abort(MPI_COMM_WORLD, 42);
    }
    MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else if (strcmp(fate, "stuck") == 0) {
    puts("waiting");
    fflush(stdout);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Ssend(&sum, 1, MPI_INT, 0, 8, MPI_COMM_WORLD);
    MPI_Bcast(&sum, 1, MPI_INT, 0, MPI_COMM_WORLD);
  } else if (strcmp(fate, "chatter") == 0) {
    puts("talking");
    fflush(stdout);
    for (;;) MPI_Barrier(MPI_COMM_WORLD);
  } else if (strcmp(fate, "error") == 0) {
    MPI_Error_class(MPI_Send(NULL, 0, MPI_INT, size, 0, MPI_COMM_WORLD), &sum);
    puts(sum == MPI_ERR_RANK ? "returned" : "wrong");
  } else {
    char host[MPI_MAX_PROCESSOR_NAME], netmod[MPI_MAX_OBJECT_NAME];
    MPI_Get_processor_name(host, &length);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &length);
    MPIX_Comm_get_netmod(MPI_COMM_WORLD, (rank + 1) % size, netmod, &length);
    printf("%d %s %d %s\n", rank, host, *appnum, netmod);
  }
  return MPI_Finalize();
}
