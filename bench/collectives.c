// Each collective on doubles, and the same result made from other collectives. Sizes are per rank. The
// root rotates, and every call has new input: the time includes writing it, as it would in a program.
#include <stdlib.h>
#include <string.h>

#include "bench.h"

#define WORLD MPI_COMM_WORLD
#define BLOCK count, MPI_DOUBLE

// The call being made. Element i of rank r's input is input(r, i).
static double *in, *out, *scratch;
static int count, root, serial;

static double input(int r, int i) { return serial + 3 * r + i; }
static double prefix_sum(int ranks, int i) { return ranks * (input(0, i) + input(ranks - 1, i)) / 2; }

static double from_root(int i) { return input(root, i); }
static double summed(int i) { return prefix_sum(size, i); }
static double gathered(int i) { return input(i / count, i % count); }
static double scattered(int i) { return input(root, rank * count + i); }
static double transposed(int i) { return input(i / count, rank * count + i % count); }
static double summed_share(int i) { return summed(rank * count + i); }
static double scanned(int i) { return prefix_sum(rank + 1, i); }

static void bcast(void) { MPI_Bcast(rank == root ? in : out, BLOCK, root, WORLD); }
static void reduce(void) { MPI_Reduce(in, out, BLOCK, MPI_SUM, root, WORLD); }
static void allreduce(void) { MPI_Allreduce(in, out, BLOCK, MPI_SUM, WORLD); }
static void gather(void) { MPI_Gather(in, BLOCK, out, BLOCK, root, WORLD); }
static void allgather(void) { MPI_Allgather(in, BLOCK, out, BLOCK, WORLD); }
static void scatter(void) { MPI_Scatter(in, BLOCK, out, BLOCK, root, WORLD); }
static void alltoall(void) { MPI_Alltoall(in, BLOCK, out, BLOCK, WORLD); }
static void reduce_scatter(void) { MPI_Reduce_scatter_block(in, out, BLOCK, MPI_SUM, WORLD); }
static void scan(void) { MPI_Scan(in, out, BLOCK, MPI_SUM, WORLD); }

static void iallreduce(void) {
  MPI_Request request;
  MPI_Iallreduce(in, out, BLOCK, MPI_SUM, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void scatter_then_allgather(void) {
  const int share = (count + size - 1) / size;
  MPI_Scatter(in, share, MPI_DOUBLE, scratch, share, MPI_DOUBLE, root, WORLD);
  MPI_Allgather(scratch, share, MPI_DOUBLE, out, share, MPI_DOUBLE, WORLD);
}

static void reduce_then_bcast(void) {
  reduce();
  MPI_Bcast(out, BLOCK, root, WORLD);
}

static void gather_then_bcast(void) {
  gather();
  MPI_Bcast(out, size * count, MPI_DOUBLE, root, WORLD);
}

static void bcast_then_pick(void) {
  double* all = rank == root ? in : scratch;
  MPI_Bcast(all, size * count, MPI_DOUBLE, root, WORLD);
  memcpy(out, &all[rank * count], count * sizeof(double));
}

static void scatter_from_each(void) {
  for (int r = 0; r < size; ++r) MPI_Scatter(in, BLOCK, &out[r * count], BLOCK, r, WORLD);
}

static void reduce_then_scatter(void) {
  MPI_Reduce(in, scratch, size * count, MPI_DOUBLE, MPI_SUM, root, WORLD);
  MPI_Scatter(scratch, BLOCK, out, BLOCK, root, WORLD);
}

static void exscan_then_add(void) {
  MPI_Exscan(in, out, BLOCK, MPI_SUM, WORLD);
  if (rank == 0) memset(out, 0, count * sizeof(double));
  MPI_Reduce_local(in, out, BLOCK, MPI_SUM);
}

// Who has input, and who gets output; a wide one has a block for each rank.
enum { root_gives = 1, root_gets = 2, others_get = 4, wide_in = 8, wide_out = 16 };

typedef struct {
  const char* name;
  void (*call)(void);
  void (*emulation)(void);
  double (*expected)(int i);
  int shape;
} Collective;

static void write_input(int length) {
  const double first = input(rank, 0);
  for (int i = 0; i < length; ++i) in[i] = first + i;
}

static void measure(const Collective* collective, void (*call)(void), int bytes) {
  const int shape = collective->shape;
  in = allocate((size_t)size * bytes);
  out = allocate((size_t)size * bytes);
  scratch = allocate((size_t)size * bytes);
  count = bytes / 8;
  const int last = (shape & wide_out ? size * count : count) - 1;
  bool gets = false;
  for (long n; (n = next_batch(1)) > 0;) {
    while (n-- > 0) {
      ++serial;
      root = root + 1 < size ? root + 1 : 0;
      if (rank == root || !(shape & root_gives)) write_input(shape & wide_in ? size * count : count);
      call();
      gets = !(shape & (rank == root ? others_get : root_gets));
      CHECK(!gets || out[last] == collective->expected(last));
    }
  }
  for (int i = 0; gets && i < last; ++i) CHECK(out[i] == collective->expected(i));
  free(scratch);
  free(out);
  free(in);
}

static void rows_of_size(const Collective* collective, int bytes) {
  if (begin_sized_row(collective->name, bytes, "")) measure(collective, collective->call, bytes);
  if (begin_sized_row(collective->name, bytes, "-emulated"))
    measure(collective, collective->emulation, bytes);
}

static void barrier(void) { MPI_Barrier(WORLD); }

static void allreduce_a_flag(void) {
  int flag = 1;
  MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(flag == size);
}

static void dup_and_free(void) {
  MPI_Comm copy;
  int copy_rank = -1;
  MPI_Comm_dup(WORLD, &copy);
  MPI_Comm_rank(copy, &copy_rank);
  CHECK(copy != WORLD && copy_rank == rank);
  MPI_Comm_free(&copy);
}

static void repeat(void (*call)(void)) {
  for (long n; (n = next_batch(1)) > 0;) {
    while (n-- > 0) call();
  }
}

void collective_rows(void) {
  static const Collective table[] = {
      {"allreduce", allreduce, reduce_then_bcast, summed, 0},
      {"bcast", bcast, scatter_then_allgather, from_root, root_gives | others_get},
      {"reduce", reduce, allreduce, summed, root_gets},
      {"gather", gather, allgather, gathered, root_gets | wide_out},
      {"allgather", allgather, gather_then_bcast, gathered, wide_out},
      {"scatter", scatter, bcast_then_pick, scattered, root_gives | wide_in},
      {"alltoall", alltoall, scatter_from_each, transposed, wide_in | wide_out},
      {"reduce-scatter", reduce_scatter, reduce_then_scatter, summed_share, wide_in},
      {"scan", scan, exscan_then_add, scanned, 0},
  };
  if (begin_row("barrier")) repeat(barrier);
  if (begin_row("barrier-emulated")) repeat(allreduce_a_flag);
  if (begin_row("comm-dup")) repeat(dup_and_free);
  if (begin_row("iallreduce-8")) measure(&table[0], iallreduce, 8);
  for (size_t i = 0; i < sizeof table / sizeof *table; ++i) {
    // A rank's buffers have a block for every rank.
    EACH_SIZE(bytes, 256 * mib / size, 8, 64 * kib, i == 0 ? mib : 0, 0) rows_of_size(&table[i], *bytes);
  }
}
