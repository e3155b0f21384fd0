// What matters on a full or an uneven node, for any MPI library. Each measure is a job of its own, and prints
// one number. bench/compare runs them as the rows node-*.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { longest = 3000000 };

static int rank, size;
static char *out, *in;

static double microseconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return 1e6 * (double)time.tv_sec + 1e-3 * (double)time.tv_nsec;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* values, int count) {
  qsort(values, count, sizeof *values, ascending);
  return values[count / 2];
}

static void talk_to_all(int messages, int bytes) {
  for (int step = 1; step < size; ++step) {
    for (int i = 0; i < messages; ++i) {
      MPI_Sendrecv(out, bytes, MPI_CHAR, (rank + step) % size, 0, in, bytes, MPI_CHAR,
                   (rank + size - step) % size, 0, WORLD, MPI_STATUS_IGNORE);
    }
  }
}

// The CPU time of an MPI_Test that finds nothing, after every rank has sent to rank 0. The others are outside
// MPI.
static double idle_test(void) {
  enum { batches = 21, tests = 20000 };
  sigset_t call;
  sigemptyset(&call);
  sigaddset(&call, SIGUSR1);
  int process = getpid();
  if (rank != 0) {
    for (int i = 0; i < 40; ++i) MPI_Send(&process, 1, MPI_INT, 0, 0, WORLD);
    MPI_Ssend(&process, 1, MPI_INT, 0, 0, WORLD);
    sigwaitinfo(&call, NULL);
    return 0;
  }
  int* processes = (int*)in;
  for (int i = 0; i < 41 * (size - 1); ++i)
    MPI_Recv(&processes[i % (size - 1)], 1, MPI_INT, 1 + i % (size - 1), 0, WORLD, MPI_STATUS_IGNORE);
  sleep(1);
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_INT, 1, 1, WORLD, &request);
  double times[batches];
  for (int batch = 0, done = 0; batch < batches; ++batch) {
    const double start = microseconds(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < tests; ++i) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    times[batch] = (microseconds(CLOCK_THREAD_CPUTIME_ID) - start) / tests;
  }
  MPI_Cancel(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < size - 1; ++i) kill(processes[i], SIGUSR1);
  return median(times, batches);
}

// The process's share of the pages that it maps, and its page tables.
static double own_kib(void) {
  double total = 0;
  const char* sources[][2] = {{"/proc/self/smaps_rollup", "Pss:"}, {"/proc/self/status", "VmPTE:"}};
  for (int i = 0; i < 2; ++i) {
    FILE* file = fopen(sources[i][0], "r");
    const size_t length = strlen(sources[i][1]);
    for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
      if (strncmp(line, sources[i][1], length) == 0) total += strtod(line + length, NULL);
    }
    fclose(file);
  }
  return total;
}

// A rank's mean KiB after all-to-all traffic and collectives on four communicators, less the program's
// buffers.
static double memory(void) {
  talk_to_all(70, 8);
  talk_to_all(2, 1000);
  talk_to_all(2, 64 << 10);
  for (int i = 0; i < 4; ++i) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int call = 0; call < 140; ++call) MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, comm);
    for (int call = 0; call < 4; ++call) {
      MPI_Bcast(in, 1 << 20, MPI_CHAR, call, comm);
      MPI_Allreduce(out, in, 1 << 17, MPI_DOUBLE, MPI_SUM, comm);
      MPI_Alltoall(out, 4096, MPI_CHAR, in, 4096, MPI_CHAR, comm);
    }
  }
  MPI_Barrier(WORLD);
  double kib = own_kib() - 2.0 * longest / 1024;
  MPI_Allreduce(MPI_IN_PLACE, &kib, 1, MPI_DOUBLE, MPI_SUM, WORLD);
  return kib / size;
}

// From when rank 1 enters an Allreduce, 15 ms late, to when rank 0 leaves it.
static double late_rank(void) {
  enum { trials = 31 };
  double delays[trials];
  for (int call = 0; call < 100 + trials; ++call) {
    const double start = microseconds(CLOCK_MONOTONIC);
    while (rank == 1 && call >= 100 && microseconds(CLOCK_MONOTONIC) < start + 15000) continue;
    double entered = microseconds(CLOCK_MONOTONIC);
    MPI_Allreduce(MPI_IN_PLACE, &entered, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    delays[call % trials] = microseconds(CLOCK_MONOTONIC) - entered;
  }
  return median(delays, trials);
}

// A receive of 3 MB, whose sender sleeps for 100 ms after MPI_Isend.
static double absent_sender(void) {
  enum { trials = 5 };
  double times[trials];
  for (int trial = 0; trial < trials; ++trial) {
    MPI_Barrier(WORLD);
    const double start = microseconds(CLOCK_MONOTONIC);
    if (rank == 1) {
      MPI_Request request;
      MPI_Isend(out, longest, MPI_CHAR, 0, 0, WORLD, &request);
      usleep(100000);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 0) {
      MPI_Recv(in, longest, MPI_CHAR, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    times[trial] = microseconds(CLOCK_MONOTONIC) - start;
  }
  return median(times, trials);
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    double (*run)(void);
  } measures[] = {
      {"idle-test", idle_test}, {"kib", memory}, {"late-rank", late_rank}, {"absent-sender", absent_sender}};
  // The library's threads inherit this, so that the signal comes to `idle_test` alone.
  sigset_t call;
  sigemptyset(&call);
  sigaddset(&call, SIGUSR1);
  sigprocmask(SIG_BLOCK, &call, NULL);
  static char buffers[2][longest];
  out = memset(buffers[0], 0, longest);
  in = memset(buffers[1], 0, longest);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  for (size_t i = 0; i < sizeof measures / sizeof *measures; ++i) {
    if (argc != 2 || size < 2 || strcmp(argv[1], measures[i].name) != 0) continue;
    const double figure = measures[i].run();
    if (rank == 0) printf("%.4f\n", figure);
    return MPI_Finalize();
  }
  if (rank == 0) fputs("Usage: mpiexec -n 2 node idle-test|kib|late-rank|absent-sender\n", stderr);
  MPI_Finalize();
  return 2;
}
