// A plug-in that starts MPI in `start` and does its work in `finish`, which runs as the process exits.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void start(void) { MPI_Init(NULL, NULL); }

void finish(void) {
  int rank = 0, sum = 0, provided = 0, index = 0, count = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  MPI_File file;
  MPI_Offset size = 0;
  MPI_File_open(MPI_COMM_WORLD, getenv("LATE_FILE"),
                MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_File_get_size(file, &size);
  MPI_File_close(&file);

  char interface[4096] = "";
  MPI_T_cvar_handle handle;
  MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
  MPI_T_cvar_get_index("tcp_interface", &index);
  MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
  MPI_T_cvar_read(handle, interface);
  MPI_T_finalize();

  if (MPI_Finalize() == MPI_SUCCESS && rank == 0) printf("sum %d, %d bytes, %s\n", sum, (int)size, interface);
}
