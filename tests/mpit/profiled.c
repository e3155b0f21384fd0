// Known calls for the profiler to count, on three ranks. With an argument, it uses only a session.
#include <mpi.h>
#include <stddef.h>

int main(int argc, char** argv) {
  if (argc > 1) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    return MPI_Session_finalize(&session);
  }
  int rank = 0, data[30] = {0}, other[30];
  const int counts[] = {1, 2, 3}, starts[] = {0, 10, 20};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; i < 5; ++i) {
    MPI_Sendrecv(data, 2, MPI_INT, (rank + 1) % 3, 0, other, 3, MPI_INT, (rank + 2) % 3, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
  }
  // Arguments that mean nothing on a rank are nonsense there.
  if (rank == 0) {
    MPI_Gatherv(MPI_IN_PLACE, 99, MPI_DATATYPE_NULL, other, counts, starts, MPI_INT, 0, MPI_COMM_WORLD);
  } else {
    MPI_Gatherv(data, counts[rank], MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0, MPI_COMM_WORLD);
  }
  MPI_Allgatherv(MPI_IN_PLACE, 99, MPI_DATATYPE_NULL, data, counts, starts, MPI_INT, MPI_COMM_WORLD);
  const int three = 3, periodic = 1;
  MPI_Comm ring = MPI_COMM_NULL;
  MPI_Cart_create(MPI_COMM_WORLD, 1, &three, &periodic, 0, &ring);
  MPI_Neighbor_allgather(data, 1, MPI_INT, other, 1, MPI_INT, ring);
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Pcontrol(0);
  MPI_Comm_free(&copy);
  MPI_Pcontrol(1);
  return MPI_Finalize();
}
