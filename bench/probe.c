// A hypervisor can move two cores apart within seconds, which changes every figure severalfold. Timing a
// bare cache line between the ranks tells which samples may be compared.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"

enum { bursts = 4, trips = 250, stop = -1 };
static const double patience = 0.02;  // Ranks that share a core take a time slice for each trip.

static atomic_long* line;

void open_probe(void) {
  if (size != 2) return;
  char name[64];
  snprintf(name, sizeof name, "/mpi-bench-%ld-%.6f", (long)getpid(), now());
  int fd = rank == 0 ? shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600) : -1;
  CHECK(rank != 0 || (fd >= 0 && ftruncate(fd, sizeof *line) == 0));
  MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 1) fd = shm_open(name, O_RDWR, 0);
  int same_node = fd >= 0;
  MPI_Bcast(&same_node, 1, MPI_INT, 1, MPI_COMM_WORLD);
  if (rank == 0) shm_unlink(name);
  if (same_node) line = mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  CHECK(line != MAP_FAILED);
  if (fd >= 0) close(fd);
}

// Rank 0 writes 1 and rank 1 answers 0. Returns the time of the fastest burst, which no interrupt has hit.
static double lead(void) {
  const double deadline = now() + patience;
  double best = patience;
  for (int burst = 0; burst < bursts; ++burst) {
    const double start = now();
    for (int trip = 0; trip < trips && (trip % 16 != 0 || now() < deadline); ++trip) {
      atomic_store_explicit(line, 1, memory_order_release);
      while (atomic_load(line) != 0) continue;
    }
    const double end = now();
    if (end < deadline && end - start < best) best = end - start;
  }
  atomic_store(line, stop);
  while (atomic_load(line) != 0) continue;
  return best;
}

static void follow(void) {
  for (long seen = 0; seen != stop;) {
    while ((seen = atomic_load(line)) == 0) continue;
    atomic_store_explicit(line, 0, memory_order_release);
  }
}

double probe(void) {
  if (line == NULL) return 0;
  if (rank == 0) return 1e9 * lead() / (2 * trips);
  follow();
  return 0;
}
