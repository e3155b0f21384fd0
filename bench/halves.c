// Rows that show a cliff: an operation on some bytes, and two on the halves of the same buffers. They exist
// only in a sweep. For an alltoall the size is that of a block.
#include <stdint.h>
#include <stdlib.h>

#include "bench.h"

#define BYTES(data) data, count, MPI_UINT8_T

static uint8_t *in, *out;
static int root;

// Each moves `count` bytes that start at `at`.
static void ping_pong(int at, int count) {
  if (rank == root) {
    MPI_Send(BYTES(in + at), 1 - rank, 0, MPI_COMM_WORLD);
  } else {
    MPI_Recv(BYTES(out + at), root, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}
static void bcast(int at, int count) {
  MPI_Bcast(BYTES((rank == root ? in : out) + at), root, MPI_COMM_WORLD);
}
static void allreduce(int at, int count) { MPI_Allreduce(in + at, BYTES(out + at), MPI_SUM, MPI_COMM_WORLD); }
static void alltoall(int at, int count) {
  MPI_Alltoall(BYTES(in + (size_t)at * size), BYTES(out + (size_t)at * size), MPI_COMM_WORLD);
}

// A new byte in every cache line, and at both ends of each half.
static void stamp(size_t length, size_t half, uint8_t value) {
  for (uint8_t* start = in; start < in + length; start += half) {
    for (size_t i = 0; i < half; i += 64) start[i] = value;
    start[half - 1] = value;
  }
}

static void measure(void (*call)(int at, int count), int bytes, int parts) {
  const size_t length = (size_t)bytes * (call == alltoall ? size : 1);
  const int terms = call == allreduce ? size : 1;
  const bool rooted = call == ping_pong || call == bcast;
  in = allocate(length);
  out = allocate(length);
  uint8_t serial = 0;
  for (long n; (n = next_batch(1)) > 0;) {
    while (n-- > 0) {
      root = root + 1 < size ? root + 1 : 0;
      ++serial;
      if (rank == root || !rooted) stamp(length, bytes > 1 ? bytes / 2 : 1, serial);
      for (int part = 0; part < parts; ++part) call(part * (bytes / parts), bytes / parts);
      CHECK((rooted && rank == root) || (out[0] == (uint8_t)(serial * terms) && out[length - 1] == out[0]));
    }
  }
  free(out);
  free(in);
}

static void rows_of(const char* whole, const char* halves, void (*call)(int at, int count), int most) {
  for (long bytes = 1; bytes <= sweep && bytes <= most; bytes *= 2) {
    if (begin_sized_row(whole, (int)bytes, "")) measure(call, (int)bytes, 1);
    if (bytes > 1 && begin_sized_row(halves, (int)bytes, "")) measure(call, (int)bytes, 2);
  }
}

void halves_rows(void) {
  if (size == 2) rows_of("whole-pingpong", "halves-pingpong", ping_pong, 256 * mib);
  rows_of("whole-bcast", "halves-bcast", bcast, 256 * mib);
  rows_of("whole-allreduce", "halves-allreduce", allreduce, 256 * mib);
  rows_of("whole-alltoall", "halves-alltoall", alltoall, 256 * mib / size);
}
