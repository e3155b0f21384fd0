// What the library takes: the slowest rank's seconds in MPI_Init, then the mean KiB of a rank after that and
// after heavy traffic. Shared pages count once.
//
//   footprint [threads | alone]
//
// With "threads", the traffic uses every channel. With "alone" there is none, and no other rank need exist.
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { most_peers = 16, communicators = 4, longest = 1 << 19 };

static double own_kib(void) {
  double total = 0, kib = 0;
  FILE* file = fopen("/proc/self/smaps_rollup", "r");
  for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
    if (sscanf(line, "Pss_Anon: %lf", &kib) == 1 || sscanf(line, "Pss_Shmem: %lf", &kib) == 1) total += kib;
  }
  fclose(file);
  return total;
}

static double over_ranks(double value, MPI_Op op) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
  return value;
}

int main(int argc, char** argv) {
  static char out[longest], in[longest];
  const char* mode = argc > 1 ? argv[1] : "";
  const int threads = strcmp(mode, "threads") == 0;
  memset(out, 1, longest);
  memset(in, 1, longest);
  int rank = 0, size = 0;
  const double before = own_kib(), start = MPI_Wtime();
  MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &size);
  double seconds = MPI_Wtime() - start, idle = own_kib() - before, busy = idle;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(mode, "alone") != 0) {
    for (int i = 0; i < (threads ? communicators : 1); ++i) {
      MPI_Comm comm = MPI_COMM_WORLD;
      if (i > 0) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
      for (int step = 1; step < size && step <= most_peers; ++step) {
        // Enough short messages to go round a ring, and long ones to go round the pool.
        for (int message = 0; message < 260; ++message) {
          const int bytes = message < 257 ? 8 : longest;
          MPI_Sendrecv(out, bytes, MPI_CHAR, (rank + step) % size, 0, in, bytes, MPI_CHAR,
                       (rank + size - step) % size, 0, comm, MPI_STATUS_IGNORE);
        }
      }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    busy = over_ranks(own_kib() - before, MPI_SUM) / size;
    idle = over_ranks(idle, MPI_SUM) / size;
    seconds = over_ranks(seconds, MPI_MAX);
  }
  if (rank == 0) printf("%.3f %.0f %.0f\n", seconds, idle, busy);
  return MPI_Finalize();
}
