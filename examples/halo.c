// Heat spreading over a square plate whose edges are held at zero.
//
// Each rank owns a strip of rows, and swaps its edge rows with its neighbours at every step. Afterwards the
// ranks share out the job of checking the plate against the exact solution: each draws row numbers from a
// counter on rank 0 and reads those rows from their owners, both by one-sided calls.
//
//   mpicc halo.c -lm -o halo && mpiexec -n 4 ./halo
#include <math.h>
#include <mpi-ext.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { side = 511, steps = 200 };
typedef double Row[side + 2];  // With a cold point at each end.

static int rank, size;

static int first_row(int owner) { return owner * side / size; }

// This starting shape keeps its form, and each step scales it by the same factor.
static double exact(int row, int column, int step) {
  const double angle = acos(-1.0) / (side + 1);
  return sin(angle * (row + 1)) * sin(angle * column) * pow(cos(angle), step);
}

// Rows 1 to `rows` of a strip are its own; the one on each side is a copy of a neighbour's.
static void exchange_halos(Row* strip, int rows) {
  const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
  const int below = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;
  MPI_Request requests[4];
  MPI_Irecv(strip[0], side + 2, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(strip[rows + 1], side + 2, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(strip[1], side + 2, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(strip[rows], side + 2, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void solve(Row* strip, int rows) {
  static Row next[side + 2];
  for (int i = 1; i <= rows; ++i) {
    for (int j = 1; j <= side; ++j) strip[i][j] = exact(first_row(rank) + i - 1, j, 0);
  }
  for (int step = 0; step < steps; ++step) {
    exchange_halos(strip, rows);
    for (int i = 1; i <= rows; ++i) {
      for (int j = 1; j <= side; ++j) {
        next[i][j] = (strip[i - 1][j] + strip[i + 1][j] + strip[i][j - 1] + strip[i][j + 1]) / 4;
      }
    }
    memcpy(strip[1], next[1], rows * sizeof(Row));
  }
}

static int draw_row(MPI_Win counter) {
  const int64_t one = 1;
  int64_t row = 0;
  MPI_Fetch_and_op(&one, &row, MPI_INT64_T, 0, 0, MPI_SUM, counter);
  MPI_Win_flush(0, counter);
  return (int)row;
}

enum { rows_checked, heat, error, totals };

// Adds up the rows that this rank draws.
static void check(Row* strip, int rows, double sums[totals]) {
  int64_t next_row = 0;
  MPI_Win counter;
  MPI_Win plate;
  MPI_Win_create(&next_row, sizeof next_row, sizeof next_row, MPI_INFO_NULL, MPI_COMM_WORLD, &counter);
  MPI_Win_create(strip[1], rows * (MPI_Aint)sizeof(Row), sizeof(Row), MPI_INFO_NULL, MPI_COMM_WORLD, &plate);
  MPI_Win_lock_all(0, counter);
  MPI_Win_lock_all(0, plate);
  for (int row = draw_row(counter), owner = 0; row < side; row = draw_row(counter)) {
    while (row >= first_row(owner + 1)) ++owner;
    Row values;
    MPI_Get(values, side + 2, MPI_DOUBLE, owner, row - first_row(owner), side + 2, MPI_DOUBLE, plate);
    MPI_Win_flush(owner, plate);
    sums[rows_checked] += 1;
    for (int j = 1; j <= side; ++j) {
      sums[heat] += values[j];
      sums[error] += fabs(values[j] - exact(row, j, steps));
    }
  }
  MPI_Win_unlock_all(plate);
  MPI_Win_unlock_all(counter);
  MPI_Win_free(&plate);
  MPI_Win_free(&counter);
}

static void print_netmods(void) {
  for (int peer = 1; peer < size; ++peer) {
    char name[MPI_MAX_OBJECT_NAME];
    int length = 0;
    MPIX_Comm_get_netmod(MPI_COMM_WORLD, peer, name, &length);
    printf("netmod from rank 0 to rank %d: %s\n", peer, name);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size > side) {
    fprintf(stderr, "halo: the plate has %d rows; use no more ranks than that\n", side);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  static Row strip[side + 2];
  const int rows = first_row(rank + 1) - first_row(rank);
  double sums[totals] = {0};
  solve(strip, rows);
  check(strip, rows, sums);
  MPI_Allreduce(MPI_IN_PLACE, sums, totals, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

  const int right = sums[rows_checked] == side && sums[error] < 1e-8;
  if (rank == 0) {
    printf("%d x %d plate, %d steps, %d ranks\n", side, side, steps, size);
    print_netmods();
    printf("heat left %.6f; error %.1e over %.0f rows: %s\n", sums[heat], sums[error], sums[rows_checked],
           right ? "correct" : "WRONG");
  }
  MPI_Finalize();
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
