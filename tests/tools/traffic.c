// A job whose packets can be counted. Every rank but the last sends the last four 1 MiB messages, then does
// 100 Fetch_and_op and 100 Compare_and_swap on its window. Each rank prints its number, its host and its
// netmod to the last rank. With the argument "abort" or "exit", rank 1 ends early instead. With
// "long" and a number of rails, the messages are sent again until the last rank has read through them all.
#include <mpi-ext.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { messages = 4, words = 1 << 17, atomics = 100, max_ranks = 64, most_rounds = 300 };

static int rank, last;

static void check(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "rank %d: wrong %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static int64_t word(int source, int tag, int i) { return ((int64_t)(source * messages + tag + 1) << 32) + i; }

static void send_messages(void) {
  // The first page of .bss belongs to the file, and so would keep the buffer out of the registration cache.
  static _Alignas(4096) int64_t data[words];
  for (int tag = 0; tag < messages; ++tag) {
    if (rank != last) {
      for (int i = 0; i < words; ++i) data[i] = word(rank, tag, i);
      MPI_Send(data, words, MPI_INT64_T, last, tag, MPI_COMM_WORLD);
      continue;
    }
    for (int source = 0; source < last; ++source) {
      MPI_Recv(data, words, MPI_INT64_T, source, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      for (int i = 0; i < words; ++i) check(data[i] == word(source, tag, i), "message");
    }
  }
}

// The first rail carries another's share until that has connected, which may take any time. The last rail may
// connect within the round that first shows them all, so only the round after it gives each its whole share.
static void send_until_striped(int rails) {
  int provided = 0;
  int index = 0;
  int count = 0;
  MPI_T_pvar_session session;
  MPI_T_pvar_handle counter;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  check(MPI_T_pvar_get_index("verbs_striped_bytes", MPI_T_PVAR_CLASS_AGGREGATE, &index) == MPI_SUCCESS,
        "counter");
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_handle_alloc(session, index, NULL, &counter, &count);
  MPI_T_pvar_start(session, counter);
  // With one rail missing, two shares of a round's bytes would stay on the first.
  const double enough = (rails - 1.5) / rails * last * messages * words * sizeof(int64_t);
  unsigned long long before = 0;
  for (int round = 0, done = 0; !done; ++round) {
    check(round < most_rounds, "share of the first rail");
    send_messages();
    unsigned long long striped = 0;
    MPI_T_pvar_read(session, counter, &striped);
    done = (double)(striped - before) > enough;
    before = striped;
    MPI_Bcast(&done, 1, MPI_INT, last, MPI_COMM_WORLD);
  }
  send_messages();
  MPI_T_pvar_session_free(&session);
  MPI_T_finalize();
}

// All origins add to cell `last`, and each swaps its own. Returns the sum of the values fetched.
static int64_t update_target(MPI_Win win) {
  const int64_t one = 1;
  int64_t old = 0;
  int64_t fetched = 0;
  MPI_Win_lock_all(0, win);
  for (int i = 0; i < atomics; ++i) {
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, last, last, MPI_SUM, win);
    MPI_Win_flush(last, win);
    fetched += old;
  }
  for (int64_t expected = 0; expected < atomics; ++expected) {
    const int64_t next = expected + 1;
    MPI_Compare_and_swap(&next, &expected, &old, MPI_INT64_T, last, rank, win);
    MPI_Win_flush(last, win);
    check(old == expected, "value from Compare_and_swap");
  }
  MPI_Win_unlock_all(win);
  return fetched;
}

static void do_atomics(void) {
  static int64_t cells[max_ranks];
  MPI_Win win;
  MPI_Win_create(cells, sizeof cells, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  int64_t fetched = rank == last ? 0 : update_target(win);
  MPI_Win_free(&win);
  MPI_Allreduce(MPI_IN_PLACE, &fetched, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  const int64_t total = (int64_t)atomics * last;
  check(fetched == total * (total - 1) / 2, "values from Fetch_and_op");
  for (int i = 0; rank == last && i <= last; ++i) check(cells[i] == (i == last ? total : atomics), "window");
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &last);
  check(--last < max_ranks, "number of ranks");
  const int is_long = argc > 2 && strcmp(argv[1], "long") == 0;
  if (argc > 1 && !is_long && rank == 1) {
    if (strcmp(argv[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
    return 0;
  }
  is_long ? send_until_striped((int)strtol(argv[2], NULL, 10)) : send_messages();
  do_atomics();

  char host[MPI_MAX_PROCESSOR_NAME];
  char netmod[MPI_MAX_OBJECT_NAME] = "none";
  int length = 0;
  MPI_Get_processor_name(host, &length);
  if (rank != last) MPIX_Comm_get_netmod(MPI_COMM_WORLD, last, netmod, &length);
  printf("%d %s %s\n", rank, host, netmod);
  return MPI_Finalize();
}
