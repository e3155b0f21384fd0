// A hypervisor can move two cores apart within seconds, which changes every figure severalfold. Timing a
// bare cache line between the ranks tells which samples may be compared. Each rank writes a line of its own,
// as with messages. One line for both ways can be as fast between two cores as between two threads of one.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

enum { bursts = 4, trips = 250 };
static const double patience = 0.02;  // Ranks that share a core take a time slice for each trip.

static struct { _Alignas(4096) atomic_long word; } * lines;  // By writer.
static long serial;

void open_probe(void) {
  if (size != 2) return;
  char name[64];
  snprintf(name, sizeof name, "/mpi-bench-%ld-%.6f", (long)getpid(), now());
  int fd = rank == 0 ? shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
  CHECK(rank != 0 || (fd >= 0 && ftruncate(fd, 2 * sizeof *lines) == 0));
  MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 1) fd = shm_open(name, O_RDWR, 0);
  int same_node = fd >= 0;
  MPI_Bcast(&same_node, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank == 0) shm_unlink(name);
  if (same_node) lines = mmap(NULL, 2 * sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  CHECK(lines != MAP_FAILED);
  if (fd >= 0) close(fd);
}

static void trip(long value) {
  atomic_store_explicit(&lines[0].word, value, memory_order_release);
  while (atomic_load(&lines[1].word) != value) continue;
}

// Rank 1 repeats what rank 0 writes. Returns the time of the fastest burst, which no interrupt has hit.
static double lead(void) {
  const double deadline = now() + patience;
  double best = patience;
  for (int burst = 0; burst < bursts; ++burst) {
    const double start = now();
    for (int i = 0; i < trips && (i % 16 != 0 || now() < deadline); ++i) trip(++serial);
    const double end = now();
    if (end < deadline && end - start < best) best = end - start;
  }
  trip(-++serial);  // The last.
  return best;
}

static void follow(void) {
  do {
    const long last = serial;
    while ((serial = atomic_load(&lines[0].word)) == last) continue;
    atomic_store_explicit(&lines[1].word, serial, memory_order_release);
  } while (serial > 0);
}

double probe(void) {
  if (lines == NULL) return 0;
  if (rank == 0) return 1e9 * lead() / (2 * trips);
  follow();
  return 0;
}
