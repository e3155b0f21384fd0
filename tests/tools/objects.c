// Prints the bytes of heap that one object of the given kind takes on rank 0. Two jobs of different sizes
// show how many of these bytes are kept for each rank. The job may have up to 256 ranks.
//
//   objects KIND
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "../support/heap.h"

// The mean of several objects hides the steps in which tables and pools grow.
enum { copies = 16, most_ranks = 256 };

static int rank, size;
static MPI_Comm comms[copies];
static MPI_Win windows[copies];
static MPI_Request requests[copies];
static int out[most_ranks], in[copies][most_ranks];

static void duplicate(int i) { MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]); }
// The order of its ranks has no constant stride, so its group must list them.
static void shuffle(int i) { MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 3, &comms[i]); }
static void shuffle_and_reduce(int i) {
  shuffle(i);
  MPI_Allreduce(out, in[i], 1, MPI_INT, MPI_SUM, comms[i]);
}
static void free_comm(int i) { MPI_Comm_free(&comms[i]); }

static void create_window(int i) {
  MPI_Win_create(in[i], sizeof in[i], sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
}
static void create_window_and_put_to_all(int i) {
  create_window(i);
  MPI_Win_lock_all(0, windows[i]);
  for (int target = 0; rank == 0 && target < size; ++target)
    MPI_Put(out, 1, MPI_INT, target, 0, 1, MPI_INT, windows[i]);
  MPI_Win_unlock_all(windows[i]);
}
static void free_window(int i) { MPI_Win_free(&windows[i]); }

static void start_allreduce(int i) {
  MPI_Iallreduce(out, in[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
}
static void start_alltoall(int i) {
  MPI_Ialltoall(out, 1, MPI_INT, in[i], 1, MPI_INT, MPI_COMM_WORLD, &requests[i]);
}
static void finish(int i) { MPI_Wait(&requests[i], MPI_STATUS_IGNORE); }

// Only rank 0 returns, until it calls `release_others`. So no message of theirs adds to its heap meanwhile.
static void hold_others(void) {
  if (rank != 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
static void release_others(void) {
  for (int other = 1; rank == 0 && other < size; ++other)
    MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
}

struct Kind {
  const char* name;
  void (*make)(int), (*end)(int);
};
static const struct Kind kinds[] = {{"duplicate", duplicate, free_comm},
                                    {"shuffled", shuffle, free_comm},
                                    {"shuffled_after_allreduce", shuffle_and_reduce, free_comm},
                                    {"window", create_window, free_window},
                                    {"window_after_puts", create_window_and_put_to_all, free_window},
                                    {"iallreduce", start_allreduce, finish},
                                    {"ialltoall", start_alltoall, finish}};

static void measure(const struct Kind* kind) {
  // Rank 0 starts its nonblocking collectives before the others do, so that all are still in progress.
  const int nonblocking = kind->end == finish;
  // The first object opens the connections, which belong to none.
  kind->make(0);
  kind->end(0);
  MPI_Barrier(MPI_COMM_WORLD);
  if (nonblocking) hold_others();
  const long before = heap_in_use();
  for (int i = 0; i < copies; ++i) kind->make(i);
  if (!nonblocking) hold_others();
  if (rank == 0) printf("%ld\n", (heap_in_use() - before) / copies);
  release_others();
  for (int i = 0; i < copies; ++i) kind->end(i);
}

// A job measures one kind only, since the library's pools would hand the memory of one kind to the next.
int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc != 2 || size > most_ranks) MPI_Abort(MPI_COMM_WORLD, 2);
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; ++i) {
    if (strcmp(argv[1], kinds[i].name) == 0) measure(&kinds[i]);
  }
  return MPI_Finalize();
}
