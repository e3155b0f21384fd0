// Spawns three children in two programs, which check their arguments, and merges with them.
//
//   family "a b"
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm parent, other, all;
  MPI_Comm_get_parent(&parent);
  other = parent;
  if (parent == MPI_COMM_NULL) {
    char* commands[] = {argv[0], argv[0]};
    char *first[] = {argv[1], NULL}, *second[] = {argv[1], "second", NULL};
    char** arguments[] = {first, second};
    const int ranks[] = {1, 2};
    const MPI_Info hints[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    MPI_Comm_spawn_multiple(2, commands, arguments, ranks, hints, 0, MPI_COMM_WORLD, &other,
                            MPI_ERRCODES_IGNORE);
  }
  int rank = 0, children = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int good_child =
      parent != MPI_COMM_NULL && argc == (rank == 0 ? 2 : 3) && strcmp(argv[1], "a b") == 0;
  MPI_Intercomm_merge(other, parent != MPI_COMM_NULL, &all);
  MPI_Allreduce(&good_child, &children, 1, MPI_INT, MPI_SUM, all);
  if (parent == MPI_COMM_NULL && rank == 0) printf("%d children\n", children);
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&other);
  return MPI_Finalize();
}
