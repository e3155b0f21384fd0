// Counts the instructions that an MPI library runs around the verbs provider, by single-stepping on x86-64.
//
//   mpiexec -n 2 instructions librxe
//
// The ranks must be joined by verbs. The argument is part of the file name of the device's provider.
#define _GNU_SOURCE
#include <link.h>
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { rounds = 41, trap_flag = 0x100 };

static uintptr_t provider, provider_size;
// Steps outside the provider: in all, before it is first entered, and before it first returns a completion.
static volatile int steps, to_provider, to_completion, inside, stepping;

static int find_provider(struct dl_phdr_info* object, size_t size, void* name) {
  (void)size;
  for (int i = 0; strstr(object->dlpi_name, name) != NULL && i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    if ((segment->p_flags & PF_X) == 0) continue;
    provider = object->dlpi_addr + segment->p_vaddr;
    provider_size = segment->p_memsz;
  }
  return 0;
}

static void on_step(int number, siginfo_t* info, void* context) {
  (void)number, (void)info;
  static greg_t entry_stack;
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  registers[REG_EFL] = stepping ? registers[REG_EFL] | trap_flag : registers[REG_EFL] & ~trap_flag;
  if (inside && registers[REG_RSP] > entry_stack) {
    inside = 0;
    if ((int)registers[REG_RAX] > 0 && to_completion < 0) to_completion = steps;
  }
  if (!inside && (uintptr_t)registers[REG_RIP] - provider < provider_size) {
    inside = 1;
    entry_stack = registers[REG_RSP];
    if (to_provider < 0) to_provider = steps;
  }
  steps += !inside;
}

#define STEP(call)                                             \
  do {                                                         \
    steps = 0, to_provider = to_completion = -1, stepping = 1; \
    __asm__ volatile("int3" ::: "memory");                     \
    call;                                                      \
    stepping = 0;                                              \
  } while (0)

static int ascending(const void* a, const void* b) { return *(const int*)a - *(const int*)b; }

// The median, or -1 if the call did not reach the provider.
static void report(const char* name, int* counts) {
  qsort(counts, rounds, sizeof(int), ascending);
  printf("%s %d\n", name, counts[rounds / 2]);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  static int64_t cell, value, old;
  MPI_Win win;
  MPI_Win_create(&cell, sizeof(cell), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  if (argc == 2) dl_iterate_phdr(find_provider, argv[1]);
  if (provider_size == 0) {
    fprintf(stderr, "instructions: name a loaded verbs provider, such as librxe\n");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);

  int sends[rounds], receives[rounds], puts[rounds], fetches[rounds];
  for (int i = 0; i < rounds; ++i) {
    if (rank == 1) {
      MPI_Recv(&value, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      MPI_Send(&value, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD);
      continue;
    }
    MPI_Request send, receive;
    MPI_Irecv(&old, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD, &receive);
    STEP(MPI_Isend(&value, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD, &send));
    sends[i] = to_provider;
    usleep(30000);  // For the answer to arrive.
    STEP(MPI_Wait(&receive, MPI_STATUS_IGNORE));
    receives[i] = to_completion < 0 ? -1 : steps - to_completion;
    MPI_Wait(&send, MPI_STATUS_IGNORE);
  }
  if (rank == 0) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);  // Some libraries have no atomics on some devices.
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    for (int i = 0; i < rounds; ++i) {
      STEP(MPI_Put(&value, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, win));
      puts[i] = to_provider;
      MPI_Win_flush(1, win);
      STEP(MPI_Fetch_and_op(&value, &old, MPI_INT64_T, 1, 0, MPI_SUM, win));
      fetches[i] = to_provider;
      MPI_Win_flush(1, win);
    }
    MPI_Win_unlock(1, win);
    report("isend", sends);
    report("put", puts);
    report("fetch-op", fetches);
    report("completion-to-return", receives);
  }
  MPI_Win_free(&win);
  return MPI_Finalize();
}
