// Each rank answers from the buffer it has just received into, so the data really changes cores.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

enum { window = 64 };

// Messages whose first and last words count their trips. The rest is a pattern that only rank 0 starts with.
typedef struct {
  uint64_t* words;
  int length, count;
  uint64_t trips;
} Messages;

static Messages make_messages(int bytes, int count) {
  const Messages messages = {allocate((size_t)bytes * count), bytes / 8, count, 0};
  for (int i = 0; rank == 0 && i < messages.length * count; ++i) messages.words[i] = i;
  return messages;
}

static uint64_t* message(const Messages* messages, int i) {
  return messages->words + (size_t)i * messages->length;
}

static uint64_t* stamped(const Messages* messages, int i) {
  uint64_t* words = message(messages, i);
  words[0] = words[messages->length - 1] = messages->trips + i;
  return words;
}

static void check_stamp(const Messages* messages, int i) {
  const uint64_t* words = message(messages, i);
  CHECK(words[0] == messages->trips + i && words[messages->length - 1] == words[0]);
}

static void check_and_free(Messages* messages) {
  for (int i = 0; i < messages->count; ++i) {
    for (int j = 1; j < messages->length - 1; ++j)
      CHECK(message(messages, i)[j] == (uint64_t)i * messages->length + j);
  }
  free(messages->words);
}

// The time of one way.
static void ping_pong(int bytes) {
  Messages ball = make_messages(bytes, 1);
  for (long n; (n = next_batch(2)) > 0;) {
    for (long turn = 0; turn < 2 * n; ++turn) {
      ++ball.trips;
      if (turn % 2 == rank) {
        MPI_Send(stamped(&ball, 0), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(ball.words, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_stamp(&ball, 0);
      }
    }
  }
  check_and_free(&ball);
}

#ifdef WITH_FORTRAN
int rally(uint64_t* words, long turns, int rank);

static void ping_pong_in_fortran(void) {
  uint64_t word = 0;
  for (long n; (n = next_batch(2)) > 0;) CHECK(rally(&word, 2 * n, rank) == 0);
}
#endif

// The time per message, with a window of them in flight one way and then the other.
static void stream(int bytes) {
  Messages train = make_messages(bytes, window);
  MPI_Request requests[window];
  for (long n; (n = next_batch(2 * window)) > 0;) {
    for (long turn = 0; turn < 2 * n; ++turn) {
      ++train.trips;
      const bool sending = turn % 2 == rank;
      for (int i = 0; i < window; ++i) {
        if (sending) {
          MPI_Isend(stamped(&train, i), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[i]);
        } else {
          MPI_Irecv(message(&train, i), bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[i]);
        }
      }
      MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
      for (int i = 0; !sending && i < window; ++i) check_stamp(&train, i);
    }
  }
  check_and_free(&train);
}

// A ping-pong behind earlier receives for other tags.
static void match(int posted) {
  MPI_Request* requests = allocate(posted * sizeof(MPI_Request));
  int* values = allocate(posted * sizeof(int));
  for (int i = 0; i < posted; ++i)
    MPI_Irecv(&values[i], 1, MPI_INT, 1 - rank, 1 + i, MPI_COMM_WORLD, &requests[i]);
  ping_pong(8);
  for (int tag = 1; tag <= posted; ++tag) MPI_Send(&tag, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD);
  for (int i = 0; i < posted; ++i) {
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK(values[i] == 1 + i);
  }
  free(values);
  free(requests);
}

// What one core takes to copy a message within its own memory.
static void copy(int bytes) {
  Messages from = make_messages(bytes, 1), to = make_messages(bytes, 1);
  for (long n; (n = next_batch(1)) > 0;) {
    while (rank == 0 && n-- > 0) {
      to.trips = ++from.trips;
      memcpy(to.words, stamped(&from, 0), bytes);
      __asm__ volatile("" : : "r"(to.words) : "memory");
      check_stamp(&to, 0);
    }
  }
  free(from.words);
  free(to.words);
}

// What one core takes to add one vector to another, for the cost model of the collectives.
static void reduce_locally(int bytes) {
  const int count = bytes / (int)sizeof(double);
  double *in = allocate(bytes), *sum = allocate(bytes), calls = 0;
  in[count - 1] = 1;
  for (long n; (n = next_batch(1)) > 0;) {
    for (; n-- > 0; ++calls) MPI_Reduce_local(in, sum, count, MPI_DOUBLE, MPI_SUM);
  }
  CHECK(sum[count - 1] == calls);
  free(in);
  free(sum);
}

void point_to_point_rows(void) {
  EACH_SIZE(bytes, 256 * mib, 8, kib, 64 * kib, 4 * mib, 0) {
    if (begin_sized_row("pingpong", *bytes, "")) ping_pong(*bytes);
  }
  if (begin_row("memcpy-4m")) copy(4 * mib);
  if (sweep > 0 && begin_row("reduce-local")) reduce_locally(mib);
#ifdef WITH_FORTRAN
  if (begin_row("pingpong-8-f08")) ping_pong_in_fortran();
#endif
  EACH_SIZE(bytes, 4 * mib, 8, 128 * kib, 0) {
    if (begin_sized_row("stream", *bytes, "")) stream(*bytes);
  }
  if (begin_row("match-4")) match(4);
  if (begin_row("match-2048")) match(2048);
}
