// What the library takes: the slowest rank's seconds in MPI_Init, then the mean KiB of a rank after that and
// after heavy traffic, and the KiB of its page tables. Shared pages count once.
//
//   footprint [threads | alone | objects]
//
// With "threads", the traffic uses every channel. With "alone" there is none, and no other rank need exist.
// With "objects" it goes to every rank, and through 20 communicators and 10 windows.
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { most_peers = 16, communicators = 4, longest = 1 << 20 };

static char out[longest], in[longest];

static double own_kib(void) {
  double total = 0, kib = 0;
  FILE* file = fopen("/proc/self/smaps_rollup", "r");
  for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
    if (sscanf(line, "Pss_Anon: %lf", &kib) == 1 || sscanf(line, "Pss_Shmem: %lf", &kib) == 1) total += kib;
  }
  fclose(file);
  return total;
}

static double page_table_kib(void) {
  double kib = 0;
  FILE* file = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, sizeof line, file) != NULL;) sscanf(line, "VmPTE: %lf", &kib);
  fclose(file);
  return kib;
}

// Leaves the communicators and windows for MPI_Finalize.
static void use_objects(int rank, int size) {
  // A long message, and enough short ones to go round a ring of 64 slots.
  enum { messages = 65, long_message = 32 << 10 };
  for (int step = 1; step < size; ++step) {
    MPI_Request sends[messages];
    for (int i = 0; i < messages; ++i) {
      MPI_Isend(out, i == 0 ? long_message : 8, MPI_CHAR, (rank + step) % size, 0, MPI_COMM_WORLD, &sends[i]);
    }
    for (int i = 0; i < messages; ++i) {
      MPI_Recv(in, long_message, MPI_CHAR, (rank + size - step) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(messages, sends, MPI_STATUSES_IGNORE);
  }
  for (int i = 0; i < 20; ++i) {
    MPI_Comm comm = MPI_COMM_NULL;
    i % 2 == 0 ? MPI_Comm_dup(MPI_COMM_WORLD, &comm) : MPI_Comm_split(MPI_COMM_WORLD, 0, rank % 3, &comm);
    // Eight of the longest rounds fill a ring, and the rings halve from one communicator to the next.
    const int bytes = i < 6 ? longest / 8 >> i : 2048;
    for (int round = 0; round < 8; ++round) MPI_Allreduce(out, in, bytes, MPI_BYTE, MPI_BOR, comm);
  }
  for (int i = 0; i < 10; ++i) {
    MPI_Win window = MPI_WIN_NULL;
    char* memory = NULL;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 8, MPI_CHAR, (rank + 1) % size, 0, 8, MPI_CHAR, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  }
}

static double over_ranks(double value, MPI_Op op) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, MPI_COMM_WORLD);
  return value;
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  const int threads = strcmp(mode, "threads") == 0, objects = strcmp(mode, "objects") == 0;
  memset(out, 1, longest);
  memset(in, 1, longest);
  int rank = 0, size = 0;
  const double before = own_kib(), tables_before = page_table_kib(), start = MPI_Wtime();
  MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &size);
  double seconds = MPI_Wtime() - start, idle = own_kib() - before, busy = idle, tables = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(mode, "alone") != 0) {
    if (objects) use_objects(rank, size);
    for (int i = 0; !objects && i < (threads ? communicators : 1); ++i) {
      MPI_Comm comm = MPI_COMM_WORLD;
      if (i > 0) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
      for (int step = 1; step < size && step <= most_peers; ++step) {
        // Enough short messages to go round a ring, and long ones to go round the pool.
        for (int message = 0; message < 260; ++message) {
          const int bytes = message < 257 ? 8 : longest / 2;
          MPI_Sendrecv(out, bytes, MPI_CHAR, (rank + step) % size, 0, in, bytes, MPI_CHAR,
                       (rank + size - step) % size, 0, comm, MPI_STATUS_IGNORE);
        }
      }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    busy = over_ranks(own_kib() - before, MPI_SUM) / size;
    tables = over_ranks(page_table_kib() - tables_before, MPI_SUM) / size;
    idle = over_ranks(idle, MPI_SUM) / size;
    seconds = over_ranks(seconds, MPI_MAX);
  }
  if (rank == 0) printf("%.3f %.0f %.0f %.0f\n", seconds, idle, busy, tables);
  return MPI_Finalize();
}
