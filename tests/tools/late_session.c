// One rank starts a session, and the others start theirs only after that call has returned. They tell each
// other through the empty folder that the argument names. Rank 0 then prints the sum of the ranks.
#include <mpi.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 2 || chdir(argv[1]) != 0) return 2;
  const int is_first = mkdir("first", 0700) == 0;
  while (!is_first && access("started", F_OK) != 0) usleep(1000);
  MPI_Session session, second;
  MPI_Group world;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &second);
  MPI_Session_finalize(&second);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
  int rank = 0, sum = 0;
  MPI_Group_rank(world, &rank);
  if (is_first) mkdir("started", 0700);

  MPI_Comm all;
  MPI_Comm_create_from_group(world, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, all);
  if (rank == 0) printf("%d\n", sum);
  MPI_Comm_free(&all);
  MPI_Group_free(&world);
  return MPI_Session_finalize(&session);
}
