#include <fnmatch.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench.h"

static const char usage[] =
    "Usage: mpiexec -n 2 bench [--threads] [--sweep BYTES] [--hosts] [--list] [PATTERN...]\n"
    "       bench --start-only\n"
    "Times the rows that match a shell pattern (by default all), and prints for each its microseconds per\n"
    "operation, then a cache line's nanoseconds between the ranks before and after. Collectives take any\n"
    "number of ranks; other rows need two. --threads asks for MPI_THREAD_MULTIPLE. --sweep runs\n"
    "every power of two up to BYTES. With --hosts each rank names its host at the end.\n";

enum { batches = 5 };
static const double batch_seconds = 0.004;

int rank, size, sweep;
static bool listing;
static char** patterns;
static int rows_run;
double last_seconds;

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

const int* row_sizes(const int* usual, int most) {
  static int powers[32];
  int count = 0;
  for (long bytes = 8; bytes <= sweep && bytes <= most; bytes *= 2) powers[count++] = (int)bytes;
  powers[count] = 0;
  return sweep > 0 ? powers : usual;
}

bool begin_sized_row(const char* name, int bytes, const char* suffix) {
  const int power = (bytes >= kib) + (bytes >= mib);
  return begin_row("%s-%d%s%s", name, bytes >> 10 * power, (const char*[]){"", "k", "m"}[power], suffix);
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
  last_seconds = row.seconds[batches / 2];
  if (rank == 0) {
    printf("%-32s %10.4f %5.0f %5.0f\n", row.name, 1e6 * last_seconds, row.probe_before, probe_after);
    fflush(stdout);
  }
  return 0;
}

static void all_rows(void) {
  if (size == 2) {
    point_to_point_rows();
    datatype_rows();
    one_sided_rows();
    strided_rows();
    application_rows();
  }
  collective_rows();
  overlap_rows();
  file_rows();
  halves_rows();
}

int main(int argc, char** argv) {
  int level = MPI_THREAD_SINGLE;
  bool start_only = false, names_host = false;
  static const struct option options[] = {{"threads", 0, NULL, 't'},
                                          {"sweep", 1, NULL, 's'},
                                          {"list", 0, NULL, 'l'},
                                          {"start-only", 0, NULL, 'o'},
                                          {"hosts", 0, NULL, 'n'},
                                          {"help", 0, NULL, 'h'},
                                          {0}};
  for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    if (option == 't') level = MPI_THREAD_MULTIPLE;
    if (option == 's') sweep = atoi(optarg);
    listing |= option == 'l';
    start_only |= option == 'o';
    names_host |= option == 'n';
    if (option != 'h' && option != '?' && (option != 's' || sweep >= 8)) continue;
    fputs(usage, stderr);
    return option != 'h';
  }
  patterns = argv + optind;
  if (listing) {
    size = 2;
    all_rows();
    return 0;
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
  if (names_host) {
    char host[MPI_MAX_PROCESSOR_NAME];
    MPI_Get_processor_name(host, &(int){0});
    printf("host %s\n", host);
  }
  MPI_Finalize();
  if (start_only || rows_run > 0) return 0;
  if (rank == 0) fprintf(stderr, "bench: no row for %d ranks matches; see --list and --help\n", size);
  return 1;
}
