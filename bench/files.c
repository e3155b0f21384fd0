// The ranks write blocks in turn, together, to a file in TMPDIR that stays in the page cache.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

enum { share = 4 * mib };

static MPI_File scratch_file(void) {
  const char* folder = getenv("TMPDIR");
  char name[4096];
  snprintf(name, sizeof name, "%s/bench-XXXXXX", folder != NULL ? folder : "/tmp");
  if (rank == 0) CHECK(close(mkstemp(name)) == 0);
  MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
  MPI_File file = MPI_FILE_NULL;
  CHECK(MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file) ==
        MPI_SUCCESS);
  return file;
}

static void write_interleaved(int block) {
  char* data = memset(allocate(share), rank + 1, share);
  MPI_File file = scratch_file();
  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  MPI_Type_vector(share / block, block, block * size, MPI_BYTE, &blocks);
  MPI_Type_commit(&blocks);
  MPI_File_set_view(file, (MPI_Offset)rank * block, MPI_BYTE, blocks, "native", MPI_INFO_NULL);
  for (long n; (n = next_batch(1)) > 0;)
    while (n-- > 0)
      CHECK(MPI_File_write_at_all(file, 0, data, share, MPI_BYTE, MPI_STATUS_IGNORE) == MPI_SUCCESS);

  MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
  MPI_File_read_at(file, (MPI_Offset)rank * share, data, share, MPI_BYTE, MPI_STATUS_IGNORE);
  for (long i = 0; i < share; ++i) CHECK(data[i] == (char)(((long)rank * share + i) / block % size + 1));
  MPI_Type_free(&blocks);
  MPI_File_close(&file);
  free(data);
}

void file_rows(void) {
  if (begin_row("write-all-64")) write_interleaved(64);
  if (begin_row("write-all-4k")) write_interleaved(4 * kib);
  if (begin_row("write-all-64k")) write_interleaved(64 * kib);
}
