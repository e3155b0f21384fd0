// Rank 0 works on rank 1's window, while rank 1 waits inside MPI. Each step adds one to the target.
#include <stdint.h>
#include <stdlib.h>

#include "bench.h"

enum { origin = 0, target = 1, doubles = mib / 8 };
typedef enum { lock_all, fences, own_locks } Epoch;

static MPI_Win win;
static int64_t steps;  // Counting the one in progress.
static double* addends;

static void put(void) { MPI_Put(&steps, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, win); }

static void put_and_flush(void) {
  put();
  MPI_Win_flush(target, win);
}

static void fetch_and_op(void) {
  const int64_t one = 1;
  int64_t old = -1;
  MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, 0, MPI_SUM, win);
  MPI_Win_flush(target, win);
  CHECK(old == steps - 1);
}

static void compare_and_swap(void) {
  const int64_t expected = steps - 1;
  int64_t old = -1;
  MPI_Compare_and_swap(&steps, &expected, &old, MPI_INT64_T, target, 0, win);
  MPI_Win_flush(target, win);
  CHECK(old == expected);
}

static void accumulate(void) {
  MPI_Accumulate(addends, doubles, MPI_DOUBLE, target, 0, doubles, MPI_DOUBLE, MPI_SUM, win);
  MPI_Win_flush(target, win);
}

static void put_and_fence(void) {
  if (rank == origin) put();
  MPI_Win_fence(0, win);
}

// With a put, since a library may skip an epoch that has nothing in it.
static void lock_put_unlock(void) {
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
  put();
  MPI_Win_unlock(target, win);
}

static void check_target(const void* memory, bool accumulated) {
  MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
  CHECK(accumulated || *(const int64_t*)memory == steps);
  for (int i = 0; accumulated && i < doubles; ++i) CHECK(((const double*)memory)[i] == (double)steps * i);
  MPI_Win_unlock(target, win);
}

static void measure(void (*step)(void), Epoch epoch, bool own_memory) {
  double* memory = NULL;
  if (own_memory) {
    memory = allocate(mib);
    MPI_Win_create(memory, mib, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  } else {
    MPI_Win_allocate(mib, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
  }
  addends = allocate(mib);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
  for (int i = 0; i < doubles; ++i) {
    addends[i] = i;
    memory[i] = 0;
  }
  MPI_Win_unlock(rank, win);
  MPI_Barrier(MPI_COMM_WORLD);

  steps = 0;
  if (epoch == lock_all) MPI_Win_lock_all(0, win);
  if (epoch == fences) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
  for (long n; (n = next_batch(1)) > 0;) {
    const int64_t end = steps + n;
    if (rank != origin && epoch != fences) steps = end;
    while (steps < end) {
      ++steps;
      step();
    }
  }
  if (epoch == lock_all) MPI_Win_unlock_all(win);
  if (epoch == fences) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == target) check_target(memory, step == accumulate);
  MPI_Win_free(&win);
  free(addends);
  if (own_memory) free(memory);
}

// Rank 0 puts or gets a whole window of rank 1's own memory, and flushes.
static void move(int bytes, bool putting) {
  int64_t* words = allocate(bytes);
  const int last = bytes / 8 - 1;
  words[last] = rank == target && !putting ? -1 : 0;
  MPI_Win_create(words, rank == target ? bytes : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_lock_all(0, win);
  steps = 0;
  for (long n; (n = next_batch(1)) > 0;) {
    for (steps += n; rank == origin && n-- > 0;) {
      words[last] = steps - n;
      putting ? MPI_Put(words, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win)
              : MPI_Get(words, bytes, MPI_BYTE, target, 0, bytes, MPI_BYTE, win);
      MPI_Win_flush(target, win);
    }
  }
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  CHECK(words[last] == (putting ? steps : -1));
  free(words);
}

void one_sided_rows(void) {
  EACH_SIZE(bytes, 256 * mib, 0) {
    if (begin_sized_row("put", *bytes, "")) move(*bytes, true);
    if (begin_sized_row("get", *bytes, "")) move(*bytes, false);
  }
  if (begin_row("put-flush")) measure(put_and_flush, lock_all, false);
  if (begin_row("fetch-op")) measure(fetch_and_op, lock_all, false);
  if (begin_row("compare-swap")) measure(compare_and_swap, lock_all, false);
  if (begin_row("fetch-op-win-create")) measure(fetch_and_op, lock_all, true);
  if (begin_row("accumulate-1m")) measure(accumulate, lock_all, false);
  if (begin_row("fence")) measure(put_and_fence, fences, false);
  if (begin_row("lock-unlock")) measure(lock_put_unlock, own_locks, false);
}
