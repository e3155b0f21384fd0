#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

static const char usage[] =
    "Usage: mpiexec -n 2 bench [--threads] [PATTERN...]\n"
    "       bench --list | --start-only\n"
    "Times the rows that match a shell pattern (by default all), and prints for each its microseconds per\n"
    "operation, then a cache line's nanoseconds between the ranks before and after. Collectives take any\n"
    "number of ranks; other rows need two. --threads asks for MPI_THREAD_MULTIPLE.\n";

enum { batches = 5 };
static const double batch_seconds = 0.004;

int rank, size;
static bool listing;
static char** patterns;
static int rows_run;

static struct {
  char name[64];
  long iterations;
  int batch;  // Negative while warming up.
  double started, probe_before, seconds[batches];
} row;

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void wrong(const char* what) {
  fprintf(stderr, "bench: %s: rank %d failed the check %s\n", row.name, rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

void* allocate(size_t bytes) {
  void* memory = NULL;
  CHECK(posix_memalign(&memory, 4096, bytes) == 0);
  return memset(memory, 0, bytes);
}

bool begin_row(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(row.name, sizeof row.name, format, arguments);
  va_end(arguments);
  bool wanted = patterns[0] == NULL;
  for (char** pattern = patterns; *pattern != NULL; ++pattern) wanted |= fnmatch(*pattern, row.name, 0) == 0;
  if (!wanted) return false;
  ++rows_run;
  if (listing) puts(row.name);
  row.iterations = 0;
  row.batch = -2;
  return !listing;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

// Batches double until two have been long enough, which is the warm-up. The row's time is the median of
// the next few, each taken on its slowest rank.
long next_batch(int operations) {
  const double own = now() - row.started;
  double seconds = 0;
  MPI_Allreduce(&own, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (row.iterations == 0) {
    row.iterations = 1;
  } else if (row.batch >= 0) {
    row.seconds[row.batch++] = seconds / (double)row.iterations / operations;
  } else if (seconds < batch_seconds * 0.7) {
    row.iterations *= 2;
  } else if (++row.batch == 0) {
    row.probe_before = probe();
  }
  if (row.batch < batches) {
    row.started = now();
    return row.iterations;
  }
  const double probe_after = probe();
  qsort(row.seconds, batches, sizeof(double), ascending);
  if (rank == 0) {
    printf("%-32s %10.4f %5.0f %5.0f\n", row.name, 1e6 * row.seconds[batches / 2], row.probe_before,
           probe_after);
    fflush(stdout);
  }
  return 0;
}

static void all_rows(void) {
  if (size == 2) {
    point_to_point_rows();
    datatype_rows();
    one_sided_rows();
  }
  collective_rows();
  file_rows();
}

int main(int argc, char** argv) {
  const char* option = argc > 1 && argv[1][0] == '-' ? argv[1] : "";
  patterns = argv + (*option != '\0' ? 2 : 1);
  listing = strcmp(option, "--list") == 0;
  const int level = strcmp(option, "--threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  const bool start_only = strcmp(option, "--start-only") == 0;
  if (listing) {
    size = 2;
    all_rows();
    return 0;
  }
  if (*option != '\0' && level == MPI_THREAD_SINGLE && !start_only) {
    fputs(usage, stderr);
    return strcmp(option, "--help") != 0;
  }

  int provided = 0;
  MPI_Init_thread(NULL, NULL, level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  CHECK(provided >= level);
  if (!start_only) {
    open_probe();
    all_rows();
  }
  MPI_Finalize();
  if (start_only || rows_run > 0) return 0;
  if (rank == 0) fprintf(stderr, "bench: no row for %d ranks matches; see --list and --help\n", size);
  return 1;
}
