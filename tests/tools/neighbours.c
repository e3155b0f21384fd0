// Uses all that a node's ranks share, and checks it. Each rank prints its number, how many ranks share its
// memory, and its netmod to the next rank.
//
//   neighbours [undumpable | kill]
//
// With "undumpable" a rank closes itself to /proc after MPI_Init. With "kill", rank 1 is killed at the end.
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int rank, size;

static void check(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "rank %d: wrong %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

// All first contacts cross, so each rank is asked for its memory while it asks for another's.
static void exchange_long_messages(void) {
  enum { words = 20000 };
  static int out[words], in[words];
  for (int i = 0; i < words; ++i) out[i] = rank + i;
  for (int step = 1; step < size; ++step) {
    const int from = (rank + size - step) % size;
    MPI_Sendrecv(out, words, MPI_INT, (rank + step) % size, 0, in, words, MPI_INT, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < words; ++i) check(in[i] == from + i, "message");
  }
}

// A communicator gets shared memory for its collectives once it has made a few.
static void reduce_often(MPI_Comm comm) {
  int ranks = 0, sum = 0;
  MPI_Comm_size(comm, &ranks);
  for (int round = 0; round < 40; ++round) {
    MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, comm);
    check(sum == round * ranks, "sum");
  }
}

static void share_a_window(MPI_Comm node) {
  int place = 0, ranks = 0, *mine = NULL;
  MPI_Comm_rank(node, &place);
  MPI_Comm_size(node, &ranks);
  MPI_Win win;
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &win);
  MPI_Win_fence(0, win);
  *mine = 100 + place;
  MPI_Win_fence(0, win);
  for (int other = 0; other < ranks; ++other) check(mine[other - place] == 100 + other, "shared window");
  MPI_Win_free(&win);
}

// Each rank in turn stays outside MPI until its service thread, which has gone to sleep, has been woken.
static void wake_service_threads(void) {
  static volatile int cell;
  const int one = 1;
  MPI_Win win;
  MPI_Win_create((void*)&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  for (int target = 0; target < size && size > 1; ++target) {
    if (rank == (target + 1) % size) {
      usleep(20000);
      MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
      MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
      MPI_Win_unlock(target, win);
    }
    while (rank == target && cell == 0) usleep(1000);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Win_free(&win);
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  MPI_Init(&argc, &argv);
  if (strcmp(mode, "undumpable") == 0) prctl(PR_SET_DUMPABLE, 0);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  exchange_long_messages();
  MPI_Comm node;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  reduce_often(node);
  reduce_often(MPI_COMM_WORLD);
  share_a_window(node);
  wake_service_threads();
  if (strcmp(mode, "kill") == 0 && rank == 1) raise(SIGKILL);

  char netmod[MPI_MAX_OBJECT_NAME];
  int sharing = 0, length = 0;
  MPI_Comm_size(node, &sharing);
  MPIX_Comm_get_netmod(MPI_COMM_WORLD, (rank + 1) % size, netmod, &length);
  printf("%d %d %s\n", rank, sharing, netmod);
  MPI_Comm_free(&node);
  return MPI_Finalize();
}
