// A job in which each rank blocks for ever in the call that its argument names. Rank r takes argument r + 1,
// and the last rank owns what the others wait for. Each rank prints a line before it blocks.
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char* call;
static char data[1 << 22];

static int is(const char* name) { return strcmp(call, name) == 0; }

int main(int argc, char** argv) {
  int rank = 0, size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  call = argv[rank + 1];
  const int last = size - 1;

  // Each rank has a communicator with the last one, so that no two collectives meet.
  MPI_Comm pair = MPI_COMM_NULL, copy;
  for (int other = 0; other < last; ++other) {
    MPI_Comm_split(MPI_COMM_WORLD, rank == other || rank == last ? 0 : MPI_UNDEFINED, 0, &copy);
    if (rank == other) pair = copy;
  }
  MPI_Win win;
  MPI_Win_create(data, 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  if (rank == last) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, last, 0, win);
  MPI_Barrier(MPI_COMM_WORLD);
  puts("blocking");

  MPI_Request request;
  int flag = 0;
  if (is("MPI_Send")) MPI_Send(data, sizeof data, MPI_BYTE, 1, 0, pair);
  while (is("short-MPI_Send")) MPI_Send(data, 4096, MPI_BYTE, 1, 0, pair);
  if (is("MPI_Sendrecv_replace")) MPI_Sendrecv_replace(data, 1, MPI_INT, 1, 0, 1, 0, pair, MPI_STATUS_IGNORE);
  if (is("MPI_Probe")) MPI_Probe(1, 0, pair, MPI_STATUS_IGNORE);
  if (is("MPI_Waitall") || is("MPI_Test")) MPI_Irecv(data, 1, MPI_INT, 1, 0, pair, &request);
  if (is("MPI_Waitall")) MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
  while (is("MPI_Test")) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
  if (is("MPI_Allreduce")) MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_SUM, pair);
  if (is("MPI_Comm_dup")) MPI_Comm_dup(pair, &copy);
  if (is("MPI_Win_fence")) MPI_Win_fence(0, win);
  if (is("MPI_Win_lock")) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, last, 0, win);
    MPI_Put(&flag, 1, MPI_INT, last, 0, 1, MPI_INT, win);
    MPI_Win_unlock(last, win);
  }
  if (is("MPI_File_write")) {
    MPI_File file;
    MPI_File_open(MPI_COMM_SELF, "locked", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_set_atomicity(file, 1);
    // A lock of this kind has no owning process, so the library takes it for another program's.
    if (fcntl(open("locked", O_RDWR), F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
      MPI_File_write(file, data, 1, MPI_INT, MPI_STATUS_IGNORE);
  }
  if (is("MPI_Finalize")) MPI_Finalize();
  while (is("pause")) pause();
  return EXIT_FAILURE;
}
