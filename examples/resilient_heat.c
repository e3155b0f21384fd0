// Heat in a rod, solved by a job that survives the death of ranks.
//
//   mpiexec --with-ft ulfm -n 4 ./resilient_heat [RANK STEP]...
//
// Each named rank kills itself at that step. Now and then every rank saves its part of the rod, and gives a
// copy to its right neighbour. After a failure the survivors shrink the communicator, divide the rod anew,
// and restore it from what they have saved. The answer does not depend on who has died.
#include <math.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { cells = 1200, steps = 600, steps_between_saves = 50 };

// Some cells of the rod at one step. For brevity every array has room for the whole rod, with a cell at each
// end that stays cold; the cells that a rank does not have are negative.
typedef struct {
  int step;
  double heat[cells + 2];
} State;

static MPI_Comm comm;
static int rank, size;
static State now, saved;

static int first_cell(int of_rank) { return 1 + cells * of_rank / size; }

static int advance(void) {
  const int first = first_cell(rank), end = first_cell(rank + 1);
  const int left = rank > 0 ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
  double* heat = now.heat;
  int error = MPI_Sendrecv(&heat[first], 1, MPI_DOUBLE, left, 0, &heat[end], 1, MPI_DOUBLE, right, 0, comm,
                           MPI_STATUS_IGNORE);
  if (!error)
    error = MPI_Sendrecv(&heat[end - 1], 1, MPI_DOUBLE, right, 0, &heat[first - 1], 1, MPI_DOUBLE, left, 0,
                         comm, MPI_STATUS_IGNORE);
  double before = heat[first - 1];
  for (int i = first; i < end; ++i) {
    const double own = heat[i];
    heat[i] = 0.25 * before + 0.5 * own + 0.25 * heat[i + 1];
    before = own;
  }
  ++now.step;
  return error;
}

// A rank with an error revokes the communicator, so that no other waits for it. All get the same result.
static int all_succeeded(int error) {
  int flag = error == MPI_SUCCESS;
  if (!flag) MPIX_Comm_revoke(comm);
  return MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag;
}

// The new copy replaces the old one only if every rank has its own.
static int save(int error) {
  State copy = {now.step, {0}};
  for (int i = 1; i <= cells; ++i) copy.heat[i] = -1;
  const int left = (rank + size - 1) % size, first = first_cell(rank), count = first_cell(rank + 1) - first;
  memcpy(&copy.heat[first], &now.heat[first], count * sizeof(double));
  if (!error)
    error =
        MPI_Sendrecv(&now.heat[first], count, MPI_DOUBLE, (rank + 1) % size, 1, &copy.heat[first_cell(left)],
                     first_cell(left + 1) - first_cell(left), MPI_DOUBLE, left, 1, comm, MPI_STATUS_IGNORE);
  if (!all_succeeded(error)) return 0;
  saved = copy;
  return 1;
}

// Every rank gets the whole rod from the saved parts.
static int restore(void) {
  now.step = saved.step;
  const int error = MPI_Allreduce(saved.heat, now.heat, cells + 2, MPI_DOUBLE, MPI_MAX, comm);
  for (int i = 1; i <= cells && !error; ++i) {
    if (now.heat[i] >= 0) continue;
    fputs("two neighbours have died together, and a part of the rod is lost\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return error;
}

static void shrink(void) {
  MPI_Comm smaller;
  MPIX_Comm_shrink(comm, &smaller);
  if (comm != MPI_COMM_WORLD) MPI_Comm_free(&comm);
  comm = smaller;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(comm = MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  long last_step = -1;
  for (int i = 1; i + 1 < argc; i += 2) {
    if (strtol(argv[i], NULL, 10) == rank) last_step = strtol(argv[i + 1], NULL, 10);
  }
  for (int i = 1; i <= cells; ++i) saved.heat[i] = fabs(sin(0.05 * i));

  for (int is_done = 0; !is_done;) {
    shrink();
    int is_well = save(restore());
    while (is_well && now.step < steps) {
      int error = MPI_SUCCESS;
      do {
        if (now.step == last_step) raise(SIGKILL);
        error = advance();
      } while (!error && now.step % steps_between_saves != 0);
      is_well = save(error);
    }
    is_done = is_well && all_succeeded(restore());
  }

  double sum = 0;
  for (int i = 1; i <= cells; ++i) sum += i * now.heat[i];
  if (rank == 0) printf("%.17g after %d steps, with %d ranks left\n", sum, now.step, size);
  return MPI_Finalize();
}
