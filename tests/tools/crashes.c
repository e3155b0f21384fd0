// A job whose rank 1 fails as the argument says, while rank 0 waits for it.
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char* way;
static int* volatile nowhere = (int*)8;
static void (*volatile no_function)(void);

static int is(const char* name) { return strcmp(way, name) == 0; }

static void own_handler(int signal) { _exit(signal == SIGSEGV ? 77 : 1); }

static int recurse(int depth) {
  volatile char frame[1024] = {0};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}

static void* fail(void* unused) {
  if (is("abort")) abort();
  if (is("overflow")) recurse(0);
  if (is("null-call")) no_function();
  if (is("error") || is("early-error")) MPI_Send(NULL, 0, MPI_INT, 99, 0, MPI_COMM_WORLD);  // The error.
  if (is("MPI_Abort")) MPI_Abort(MPI_COMM_WORLD, 42);
  if (is("bad-buffer"))
    MPI_Sendrecv(nowhere + 1024, 1, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  *nowhere = 1;  // The fault.
  return unused;
}

int main(int argc, char** argv) {
  int rank = 0;
  way = argv[argc - 1];
  if (is("early-error")) fail(NULL);
  if (is("handler-before")) signal(SIGSEGV, own_handler);
  MPI_Init(NULL, NULL);
  if (is("handler-after")) signal(SIGSEGV, own_handler);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  pthread_t thread;
  if (rank == 1 && is("thread") && pthread_create(&thread, NULL, fail, NULL) == 0) pthread_join(thread, NULL);
  if (rank == 1) fail(NULL);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
