// The ranks access interleaved parts of a file in TMPDIR, which stays in the page cache.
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

enum Call { call_write, call_write_all, call_iwrite_all, call_read_all };

static void access_view(MPI_File file, enum Call call, char* data, int bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status;
  const int code = call == call_write       ? MPI_File_write_at(file, 0, data, bytes, MPI_BYTE, &status)
                   : call == call_write_all ? MPI_File_write_at_all(file, 0, data, bytes, MPI_BYTE, &status)
                   : call == call_read_all  ? MPI_File_read_at_all(file, 0, data, bytes, MPI_BYTE, &status)
                                           : MPI_File_iwrite_at_all(file, 0, data, bytes, MPI_BYTE, &request);
  CHECK(code == MPI_SUCCESS && MPI_Wait(&request, &status) == MPI_SUCCESS);
}

// The view gives this rank every `size`th block of the file, `bytes` in all. This frees `blocks`.
static void measure(enum Call call, MPI_Offset disp, MPI_Datatype blocks, int block, int bytes) {
  char* data = memset(allocate(bytes), rank + 1, bytes);
  MPI_File file = scratch_file();
  MPI_Type_commit(&blocks);
  MPI_File_set_view(file, disp, MPI_BYTE, blocks, "native", MPI_INFO_NULL);
  if (call == call_read_all) {
    access_view(file, call_write_all, data, bytes);
    memset(data, 0, bytes);
  }
  for (long n; (n = next_batch(1)) > 0;)
    while (n-- > 0) access_view(file, call, data, bytes);

  for (long i = 0; i < bytes; ++i) CHECK(data[i] == (char)(rank + 1));
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
  MPI_File_read_at(file, (MPI_Offset)rank * bytes, data, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
  for (long i = 0; i < bytes; ++i) CHECK(data[i] == (char)(((long)rank * bytes + i) / block % size + 1));
  MPI_Type_free(&blocks);
  MPI_File_close(&file);
  free(data);
}

static void interleaved(enum Call call, int block) {
  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  MPI_Type_vector(share / block, block, block * size, MPI_BYTE, &blocks);
  measure(call, (MPI_Offset)rank * block, blocks, block, share);
}

// An array of doubles that is split along its fastest index.
static void array(enum Call call) {
  enum { side = 128, own = 64, block = own * sizeof(double) };
  MPI_Datatype part = MPI_DATATYPE_NULL;
  MPI_Type_create_subarray(3, (int[]){side, side, size * block}, (int[]){side, side, block},
                           (int[]){0, 0, rank * block}, MPI_ORDER_C, MPI_BYTE, &part);
  measure(call, 0, part, block, side * side * block);
}

// Each rank writes 64 MiB and sleeps, as if it waited for a GPU.
static void write_and_sleep(double seconds) {
  enum { bytes = 64 * mib };
  char* data = memset(allocate(bytes), rank + 1, bytes);
  MPI_File file = scratch_file();
  for (long n; (n = next_batch(1)) > 0;) {
    while (n-- > 0) {
      MPI_Request request = MPI_REQUEST_NULL;
      CHECK(MPI_File_iwrite_at(file, (MPI_Offset)rank * bytes, data, bytes, MPI_BYTE, &request) ==
            MPI_SUCCESS);
      if (seconds > 0) usleep((unsigned)(seconds * 1e6));
      CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    }
  }
  MPI_File_read_at(file, (MPI_Offset)rank * bytes, memset(data, 0, bytes), bytes, MPI_BYTE,
                   MPI_STATUS_IGNORE);
  for (long i = 0; i < bytes; i += kib) CHECK(data[i] == (char)(rank + 1));
  MPI_File_close(&file);
  free(data);
}

void file_rows(void) {
  if (begin_row("write-8")) interleaved(call_write, 8);
  if (begin_row("iwrite-all-8")) interleaved(call_iwrite_all, 8);
  if (begin_row("write-all-8")) interleaved(call_write_all, 8);
  if (begin_row("write-all-64")) interleaved(call_write_all, 64);
  if (begin_row("write-all-4k")) interleaved(call_write_all, 4 * kib);
  if (begin_row("write-all-64k")) interleaved(call_write_all, 64 * kib);
  if (begin_row("write-all-3d")) array(call_write_all);
  if (begin_row("read-all-3d")) array(call_read_all);
  if (begin_row("iwrite-64m")) write_and_sleep(0);
  if (begin_row("iwrite-64m-sleep")) write_and_sleep(30e-3);
}
