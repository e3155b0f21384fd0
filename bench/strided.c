// Rank 0 works on a 2-D patch of doubles in rank 1's window, and flushes, while rank 1 waits inside MPI.
#include <stdlib.h>

#include "bench.h"

enum { origin = 0, target = 1 };
typedef enum { put, get, accumulate, get_accumulate, maximum } Call;

typedef struct {
  const char* name;
  int rows, columns, pitch;  // In doubles.
  bool both_sides;           // The origin's data is such a patch too, and not contiguous.
  bool irregular;            // Some rows start one double later.
  bool new_type;             // Each call makes its own datatype, as Global Arrays does.
} Patch;

static int row_start(const Patch* patch, int row) {
  return row * patch->pitch + (patch->irregular && row * row % 7 == 1);
}

static MPI_Datatype type_of(const Patch* patch) {
  MPI_Datatype type;
  if (patch->irregular) {
    int starts[patch->rows];
    for (int row = 0; row < patch->rows; ++row) starts[row] = row_start(patch, row);
    MPI_Type_create_indexed_block(patch->rows, patch->columns, starts, MPI_DOUBLE, &type);
  } else {
    MPI_Type_vector(patch->rows, patch->columns, patch->pitch, MPI_DOUBLE, &type);
  }
  MPI_Type_commit(&type);
  return type;
}

static void issue(Call call, const Patch* patch, MPI_Datatype type, const double* given, double* fetched,
                  MPI_Win win) {
  const int count = patch->both_sides ? 1 : patch->rows * patch->columns;
  MPI_Datatype own = patch->both_sides ? type : MPI_DOUBLE;
  if (call == put) MPI_Put(given, count, own, target, 0, 1, type, win);
  if (call == get) MPI_Get(fetched, count, own, target, 0, 1, type, win);
  if (call == accumulate) MPI_Accumulate(given, count, own, target, 0, 1, type, MPI_SUM, win);
  if (call == maximum) MPI_Accumulate(given, count, own, target, 0, 1, type, MPI_MAX, win);
  if (call == get_accumulate)
    MPI_Get_accumulate(given, count, own, fetched, count, own, target, 0, 1, type, MPI_SUM, win);
  MPI_Win_flush(target, win);
}

// The window starts at 2 everywhere, and the origin gives 3.
static void measure(Call call, const Patch* patch) {
  const int length = patch->rows * patch->pitch;
  double *memory, *given = allocate(8 * length), *fetched = allocate(8 * length);
  MPI_Win win;
  MPI_Win_allocate(8 * length, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
  for (int i = 0; i < length; ++i) memory[i] = 2, given[i] = 3;
  MPI_Win_unlock(rank, win);
  MPI_Barrier(MPI_COMM_WORLD);

  MPI_Datatype type = type_of(patch);
  double steps = 0;
  MPI_Win_lock_all(0, win);
  for (long n; (n = next_batch(1)) > 0;) {
    for (steps += (double)n; rank == origin && n-- > 0;) {
      issue(call, patch, type, given, fetched, win);
      if (patch->new_type) MPI_Type_free(&type), type = type_of(patch);
    }
  }
  MPI_Win_unlock_all(win);
  MPI_Type_free(&type);
  MPI_Barrier(MPI_COMM_WORLD);

  const double last = call == put || call == maximum ? 3 : call == get ? 2 : 2 + 3 * steps;
  double sum = 0;
  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
  for (int i = 0; i < length; ++i) sum += rank == target ? memory[i] - 2 : fetched[i];
  for (int row = 0; rank == target && row < patch->rows; ++row) CHECK(memory[row_start(patch, row)] == last);
  MPI_Win_unlock(rank, win);
  const double each = rank == target ? last - 2 : call == get ? 2 : call == get_accumulate ? last - 3 : 0;
  CHECK(sum == each * patch->rows * patch->columns);
  MPI_Win_free(&win);
  free(given);
  free(fetched);
}

void strided_rows(void) {
  static const char* const calls[] = {"put", "get", "acc", "getacc"};
  static const Patch doubles[] = {
      {"contiguous", 1, 250, 250}, {"stride-2", 250, 1, 2}, {"indexed", 250, 1, 3, .irregular = true}};
  static const Patch patches[] = {
      {"patch-8", 8, 8, 1000, true},      {"patch-15", 15, 15, 1000, true},
      {"patch-32", 32, 32, 1000, true},   {"patch-32-new-type", 32, 32, 1000, true, .new_type = true},
      {"patch-100", 100, 100, 1000},      {"patch-256", 256, 256, 1000, true},
      {"patch-900", 900, 900, 1000, true}};
  for (Call call = put; call <= get_accumulate; ++call) {
    for (size_t i = 0; i < sizeof doubles / sizeof *doubles; ++i) {
      if (begin_row("rma-%s-%s", calls[call], doubles[i].name)) measure(call, &doubles[i]);
    }
  }
  for (size_t i = 0; i < sizeof patches / sizeof *patches; ++i) {
    if (begin_row("rma-acc-%s", patches[i].name)) measure(accumulate, &patches[i]);
  }
  if (begin_row("rma-max-%s", patches[2].name)) measure(maximum, &patches[2]);
}
