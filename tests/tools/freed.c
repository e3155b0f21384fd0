// Rank 0 receives from rank 1 into memory that it has freed, for AddressSanitizer to find.
//
//   freed WAY BYTES
//
// The way "correct" goes through all the others with memory that is in use.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static int rank, bytes, is_correct;
// The compiler would refuse a use after a call that it knows to be free.
static void (*volatile release)(void*) = free;

static void receive(const char* way) {
  const int is_posted = strcmp(way, "posted") == 0, is_strided = strcmp(way, "strided") == 0;
  // A correct program may name more room than it has, if the message fits.
  const int room = is_correct && !is_strided ? 2 * bytes : bytes;
  char* data = calloc(bytes, is_strided ? 2 : 1);
  MPI_Datatype strided;
  MPI_Type_vector(bytes, 1, 2, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0 && is_posted) MPI_Irecv(data, room, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 0 && is_strided) MPI_Irecv(data, 1, strided, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 0 && !is_correct) release(data);
  MPI_Barrier(MPI_COMM_WORLD);
  if (strcmp(way, "bcast") == 0) {
    MPI_Bcast(data, bytes, MPI_BYTE, 1, MPI_COMM_WORLD);
  } else if (rank == 1) {
    MPI_Send(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  } else if (is_posted || is_strided) {
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else {
    MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(data, room, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (rank == 1 || is_correct) free(data);
  MPI_Type_free(&strided);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  is_correct = strcmp(argv[1], "correct") == 0;
  bytes = atoi(argv[2]);
  // After some collectives the communicator has shared memory, and short calls may take the quick path.
  for (int i = 0; i < 100; ++i) MPI_Barrier(MPI_COMM_WORLD);
  const char* const ways[] = {"posted", "unexpected", "strided", "bcast"};
  for (int i = 0; i < 4; ++i) {
    if (is_correct || strcmp(argv[1], ways[i]) == 0) receive(ways[i]);
  }
  return MPI_Finalize();
}
