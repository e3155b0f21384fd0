// A program in the style of MPI-1. It builds with Verbena's mpicc, and with the headers of both peers.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static int has_bounds(MPI_Datatype type, MPI_Aint lb, MPI_Aint ub) {
  MPI_Aint found[3];
  MPI_Type_lb(type, &found[0]);
  MPI_Type_ub(type, &found[1]);
  MPI_Type_extent(type, &found[2]);
  return found[0] == lb && found[1] == ub && found[2] == ub - lb;
}

static MPI_Datatype pair(MPI_Datatype first, MPI_Aint at, MPI_Datatype second, MPI_Aint then) {
  int ones[] = {1, 1};
  MPI_Aint places[] = {at, then};
  MPI_Datatype types[] = {first, second}, made;
  MPI_Type_struct(2, ones, places, types, &made);
  return made;
}

static void markers(void) {
  // The example in section 3.12.3 of MPI 1.1.
  int ones[] = {1, 1, 1}, integers[4], size = -1;
  MPI_Aint places[] = {-3, 0, 6}, addresses[3];
  MPI_Datatype types[] = {MPI_LB, MPI_INT, MPI_UB}, members[3], both, made;
  MPI_Type_create_struct(3, ones, places, types, &both);
  MPI_Type_contiguous(2, both, &made);
  CHECK(has_bounds(both, -3, 6) && has_bounds(made, -3, 15));
  MPI_Type_get_contents(both, 4, 3, 3, integers, addresses, members);
  MPI_Type_size(MPI_UB, &size);
  CHECK(members[0] == MPI_LB && members[2] == MPI_UB && addresses[2] == 6 && size == 0);

  // Each marker sticks by itself, and leaves the other bound to the data.
  MPI_Datatype upper = pair(MPI_INT, 8, MPI_UB, 10), lower = pair(MPI_LB, 8, MPI_INT, 12);
  CHECK(has_bounds(upper, 8, 10) && has_bounds(lower, 8, 16));
  CHECK(has_bounds(pair(upper, 0, MPI_INT, -8), -8, 10) && has_bounds(pair(upper, 0, MPI_INT, 40), 8, 10));
  CHECK(has_bounds(pair(lower, 0, MPI_INT, 40), 8, 44) && has_bounds(pair(lower, 0, MPI_INT, 0), 8, 16));
  CHECK(has_bounds(pair(lower, 0, upper, 100), 8, 110) && has_bounds(pair(MPI_UB, -4, MPI_INT, 0), -4, -4));
  MPI_Type_hvector(3, 1, -20, upper, &made);
  CHECK(has_bounds(made, -32, 10));
  MPI_Type_hindexed(2, ones, places + 1, lower, &made);
  CHECK(has_bounds(made, 8, 24));
}

static void strided_data(const char* name) {
  int data[6] = {1, 2, 3, 4, 5, 6}, got[3] = {0}, elements = 0;
  MPI_Aint first = 0, third = 0, extent = 0;
  MPI_Address(&data[0], &first);
  MPI_Address(&data[2], &third);
  MPI_Datatype every_other = pair(MPI_INT, 0, MPI_UB, third - first);
  MPI_Type_commit(&every_other);
  MPI_Status status;
  MPI_Sendrecv(data, 3, every_other, 0, 0, got, 3, MPI_INT, 0, 0, MPI_COMM_SELF, &status);
  MPI_Get_elements(&status, every_other, &elements);
  CHECK(got[0] == 1 && got[1] == 3 && got[2] == 5 && elements == 3);

  MPI_File file;
  MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, 0, MPI_INT, every_other, "external32", MPI_INFO_NULL);
  MPI_File_get_type_extent(file, every_other, &extent);
  CHECK(extent == 8);
  MPI_File_close(&file);
}

static int raised;
static void note(MPI_Comm* comm, int* code, ...) {
  if (*comm == MPI_COMM_SELF) MPI_Error_class(*code, &raised);
}

static void errors(void) {
  MPI_Handler_function* function = note;
  MPI_Errhandler handler, found;
  MPI_Errhandler_create(function, &handler);
  MPI_Errhandler_set(MPI_COMM_SELF, handler);
  MPI_Errhandler_get(MPI_COMM_SELF, &found);
  MPI_Send(NULL, -1, MPI_INT, 0, 0, MPI_COMM_SELF);
  CHECK(found == handler && raised == MPI_ERR_COUNT);

  // A marker holds no data, so a call either moves nothing or refuses it.
  int cell = 0, other = 0;
  MPI_Win win;
  MPI_Allreduce(&other, &cell, 1, MPI_UB, MPI_SUM, MPI_COMM_SELF);
  MPI_Reduce_local(&other, &cell, 1, MPI_LB, MPI_MAX);
  MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_SELF, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Win_fence(0, win);
  other = 7;
  MPI_Accumulate(&other, 1, MPI_UB, 0, 0, 1, MPI_UB, MPI_REPLACE, win);
  CHECK(MPI_Fetch_and_op(&other, &raised, MPI_UB, 0, 0, MPI_REPLACE, win) != MPI_SUCCESS);
  MPI_Win_fence(0, win);
  MPI_Win_free(&win);
  CHECK(cell == 0);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  markers();
  strided_data(argv[1]);
  errors();
  puts("passed");
  return MPI_Finalize();
}
