// A queue lock after Mellor-Crummey and Scott: ranks get it in order of arrival, and each waits on a word of
// its own memory.
//
//   mpicc queue_lock.c -o queue_lock && mpiexec -n 4 ./queue_lock [ROUNDS]
//
// The lock guards a counter that ranks raise by get and put, which would lose updates without it.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Each rank's words. Only rank HOME's TAIL and COUNTER are used.
enum { TAIL, NEXT, BLOCKED, COUNTER, WORDS };
enum { HOME = 0, NOBODY = -1 };

static int64_t update(MPI_Win win, int rank, int word, MPI_Op op, int64_t value) {
  int64_t old = 0;
  MPI_Fetch_and_op(&value, &old, MPI_INT64_T, rank, word, op, win);
  MPI_Win_flush(rank, win);
  return old;
}

static void acquire(MPI_Win win, int me) {
  update(win, me, NEXT, MPI_REPLACE, NOBODY);
  update(win, me, BLOCKED, MPI_REPLACE, 1);
  const int64_t previous = update(win, HOME, TAIL, MPI_REPLACE, me);
  if (previous == NOBODY) return;
  update(win, (int)previous, NEXT, MPI_REPLACE, me);
  while (update(win, me, BLOCKED, MPI_NO_OP, 0) != 0) continue;
}

static void release(MPI_Win win, int me) {
  const int64_t nobody = NOBODY;
  const int64_t last = me;
  int64_t tail = NOBODY;
  MPI_Compare_and_swap(&nobody, &last, &tail, MPI_INT64_T, HOME, TAIL, win);
  MPI_Win_flush(HOME, win);
  if (tail == me) return;
  // Someone has joined the queue, but may not have said so yet.
  int64_t next = NOBODY;
  while (next == NOBODY) next = update(win, me, NEXT, MPI_NO_OP, 0);
  update(win, (int)next, BLOCKED, MPI_REPLACE, 0);
}

static int64_t read_counter(MPI_Win win) {
  int64_t counter = 0;
  MPI_Get(&counter, 1, MPI_INT64_T, HOME, COUNTER, 1, MPI_INT64_T, win);
  MPI_Win_flush(HOME, win);
  return counter;
}

int main(int argc, char** argv) {
  char* end = "";
  const long rounds = argc > 1 ? strtol(argv[1], &end, 10) : 2000;
  if (*end != '\0' || rounds < 1 || rounds > 1000000000) {
    fprintf(stderr, "usage: queue_lock [ROUNDS], with 1 to 1000000000 rounds\n");
    return 2;
  }
  int me = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  int64_t* words = NULL;
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_allocate(WORDS * sizeof(int64_t), sizeof(int64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &words, &win);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
  words[TAIL] = NOBODY;
  words[COUNTER] = 0;
  MPI_Win_sync(win);
  MPI_Barrier(MPI_COMM_WORLD);

  for (long round = 0; round < rounds; ++round) {
    acquire(win, me);
    const int64_t raised = read_counter(win) + 1;
    MPI_Put(&raised, 1, MPI_INT64_T, HOME, COUNTER, 1, MPI_INT64_T, win);
    MPI_Win_flush(HOME, win);
    release(win, me);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const long total = (long)read_counter(win);
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  if (me == 0) printf("%d ranks took the lock %ld times each; the counter is %ld\n", ranks, rounds, total);
  MPI_Finalize();
  return total != rounds * ranks;
}
