/* The memory hooks of libmpi_abi.so, as a program meets them. This is a program, or with `load_module.c` a
 * module that dlopen brings in together with MPI, as Python does. Rank 0 sends to rank 1. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>

enum { size = 128 << 10, read_write = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS };

static int rank, failures;

static void expect(int holds, const char* what) {
  if (!holds) fprintf(stderr, "rank %d: %s\n", rank, what);
  failures += !holds;
}

static int holds(const char* data, int value) {
  return data[0] == value && memcmp(data, data + 1, size - 1) == 0;
}

static int arrives(char* data, int value) {
  memset(data, rank == 0 ? value : 0, size);
  if (rank == 0) MPI_Send(data, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return holds(data, value);
}

static void grow_and_move(int by_mmap) {
  char* data = mmap(NULL, 3 * size, PROT_NONE, anonymous, -1, 0);
  mprotect(data, size, read_write);
  expect(arrives(data, 1), "a message is wrong");
  if (by_mmap) mmap(data + size, size, read_write, anonymous | MAP_FIXED, -1, 0);
  mprotect(data + size, size, read_write);
  memset(data + size, 2, size);
  data = mremap(data, 2 * size, 8 * size, MREMAP_MAYMOVE);
  expect(data != MAP_FAILED && holds(data, 1) && holds(data + size, 2),
         "mremap fails on a buffer that has grown");
}

static void attach_segment(void) {
  char* data = mmap(NULL, size, read_write, anonymous, -1, 0);
  expect(arrives(data, 1), "a message is wrong");
  const int segment = shmget(IPC_PRIVATE, size, 0600);
  expect(shmat(segment, data, SHM_REMAP) == data, "shmat fails");
  shmctl(segment, IPC_RMID, NULL);
  expect(arrives(data, 2), "old pages move after shmat");
}

static void drop_pages_of_a_broadcast(void) {
  char* data = mmap(NULL, size, read_write, anonymous, -1, 0);
  MPI_Request request;
  MPI_Bcast_init(data, size, MPI_BYTE, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
  for (int value = 1; value < 3; ++value) {
    memset(data, rank == 0 ? value : 0, size);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(holds(data, value), "a persistent broadcast moves old pages");
    madvise(data, size, MADV_DONTNEED);
  }
  MPI_Request_free(&request);
}

static void drop_pages_of_a_window(void) {
  static char ones[size];
  memset(ones, 1, size);
  char* data = mmap(NULL, size, read_write, anonymous, -1, 0);
  MPI_Win win;
  MPI_Win_create(data, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  madvise(data, size, MADV_DONTNEED);
  MPI_Win_fence(0, win);
  MPI_Put(ones, size, MPI_BYTE, 1 - rank, 0, size, MPI_BYTE, win);
  MPI_Win_fence(0, win);
  expect(holds(data, 1), "a put lands in old pages");
  MPI_Win_free(&win);
}

int main(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  grow_and_move(0);
  grow_and_move(1);
  attach_segment();
  drop_pages_of_a_broadcast();
  drop_pages_of_a_window();
  MPI_Finalize();
  return failures;
}
