// A job that starts other processes, as its argument says.
//
// - `hosts N [HOST]` spawns N ranks, each of which prints its host and its netmod to the first parent.
// - `orphan` and `bereft` spawn a rank; then the parent, or the child, dies while the other waits for it.
// - `system` runs this program by system(), and that prints the size of its job. `copy` does so with the
//   environment from before MPI_Init.
// - `stuck` spawns a program that never calls MPI_Init, and prints the error's class.
#include <mpi-ext.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static void start_children(int argc, char** argv, MPI_Comm* other) {
  MPI_Info hints;
  MPI_Info_create(&hints);
  if (argc > 3) MPI_Info_set(hints, "host", argv[3]);
  MPI_Comm_spawn(argv[0], argv + 1, argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1, hints, 0, MPI_COMM_WORLD,
                 other, MPI_ERRCODES_IGNORE);
  MPI_Info_free(&hints);
}

int main(int argc, char** argv, char** first_environment) {
  MPI_Init(&argc, &argv);
  MPI_Comm parent, other;
  MPI_Comm_get_parent(&parent);
  const int is_child = parent != MPI_COMM_NULL;
  int size = 0, length = 0;
  if (argc == 1) {
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("a job of %d%s\n", size, is_child ? " with a parent" : "");
  } else if (strcmp(argv[1], "system") == 0) {
    setenv("HELPER", argv[0], 1);
    if (system("\"$HELPER\"") != 0) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Barrier(MPI_COMM_WORLD);
  } else if (strcmp(argv[1], "copy") == 0) {
    pid_t helper = 0;
    if (posix_spawn(&helper, argv[0], NULL, NULL, (char*[]){argv[0], NULL}, first_environment) == 0)
      waitpid(helper, NULL, 0);
    MPI_Barrier(MPI_COMM_WORLD);
  } else if (strcmp(argv[1], "stuck") == 0) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Comm_spawn("sleep", (char*[]){"1000", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                               MPI_ERRCODES_IGNORE);
    MPI_Error_class(error, &error);
    puts(error == MPI_ERR_SPAWN ? "MPI_ERR_SPAWN" : "another class");
  } else {
    other = parent;
    if (!is_child) start_children(argc, argv, &other);
    if (strcmp(argv[1], "hosts") != 0) {
      if (is_child == (strcmp(argv[1], "bereft") == 0)) raise(SIGKILL);
      MPI_Recv(NULL, 0, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    } else if (is_child) {
      char host[MPI_MAX_PROCESSOR_NAME], netmod[MPI_MAX_OBJECT_NAME];
      MPI_Get_processor_name(host, &length);
      MPIX_Comm_get_netmod(other, 0, netmod, &length);
      printf("%s %s\n", host, netmod);
    }
    MPI_Comm_disconnect(&other);
  }
  return MPI_Finalize();
}
