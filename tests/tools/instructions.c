// Counts the instructions that an MPI library runs around the verbs provider, by single-stepping on x86-64.
//
//   mpiexec -n 2 instructions librxe [threads]
//
// The ranks must be joined by verbs. The argument is part of the file name of the device's provider.
// A second one asks for MPI_THREAD_MULTIPLE.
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

typedef struct {
  const char* name;  // Part of the file's; the program's own is the first.
  uintptr_t start, size;
} Code;
static Code program = {""}, provider;

// Steps outside the program and the provider: in all, before the provider is last entered, before it first
// returns, and before `received` changes. A post by ibv_wr_* enters it four times, and rings the doorbell
// last.
static volatile int steps, to_provider, to_completion, to_data, inside, stepping;
static volatile int calls, provider_steps;
static int64_t received;

static int find_code(struct dl_phdr_info* object, size_t size, void* wanted) {
  (void)size;
  Code* code = wanted;
  for (int i = 0; strstr(object->dlpi_name, code->name) != NULL && i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    if ((segment->p_flags & PF_X) == 0) continue;
    code->start = object->dlpi_addr + segment->p_vaddr;
    code->size = segment->p_memsz;
  }
  return code->size != 0;
}

static void on_step(int number, siginfo_t* info, void* context) {
  (void)number, (void)info;
  static greg_t entry_stack;
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const uintptr_t next = registers[REG_RIP];
  registers[REG_EFL] = stepping ? registers[REG_EFL] | trap_flag : registers[REG_EFL] & ~trap_flag;
  if (inside && registers[REG_RSP] > entry_stack) {
    inside = 0;
    if (to_completion < 0) to_completion = steps;
  }
  if (!inside && next - provider.start < provider.size) {
    inside = 1;
    entry_stack = registers[REG_RSP];
    to_provider = steps;
    ++calls;
  }
  if (received != 0 && to_data < 0) to_data = steps;
  provider_steps += inside;
  steps += !inside && next - program.start >= program.size;
}

#define STEP(call)                                                                                \
  do {                                                                                            \
    steps = calls = provider_steps = 0, to_provider = to_completion = to_data = -1, stepping = 1; \
    __asm__ volatile("int3" ::: "memory");                                                        \
    call;                                                                                         \
    stepping = 0;                                                                                 \
  } while (0)

static int ascending(const void* a, const void* b) { return *(const int*)a - *(const int*)b; }

typedef struct {
  int to_goal[rounds], to_return[rounds], provider_steps[rounds], calls[rounds];
} Counts;

static void record(Counts* counts, int round, int start, int goal) {
  counts->to_goal[round] = goal < 0 ? -1 : goal - start;
  counts->to_return[round] = steps - start;
  counts->provider_steps[round] = provider_steps;
  counts->calls[round] = calls;
}

static int median(int* values) {
  qsort(values, rounds, sizeof(int), ascending);
  return values[rounds / 2];
}

// The first number is negative if the call did not reach the provider.
static void report(const char* name, const char* goal, Counts* counts) {
  printf("%-10s %4d to %s, %4d to the return, %4d in %d calls of the provider\n", name,
         median(counts->to_goal), goal, median(counts->to_return), median(counts->provider_steps),
         median(counts->calls));
}

int main(int argc, char** argv) {
  int rank = 0, provided = 0;
  MPI_Init_thread(&argc, &argv, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  static int64_t cell, value = 1, old;
  MPI_Win win;
  MPI_Win_create(&cell, sizeof(cell), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  dl_iterate_phdr(find_code, &program);
  provider.name = argv[1];
  if (argc < 2 || !dl_iterate_phdr(find_code, &provider)) {
    fprintf(stderr, "instructions: name a loaded verbs provider, such as librxe\n");
    MPI_Abort(MPI_COMM_WORLD, 2);
  }
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);

  // A peer's first messages may take another path than its later ones.
  for (int i = 0; i < 100; ++i)
    MPI_Sendrecv_replace(&old, 1, MPI_INT64_T, 1 - rank, 1, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

  Counts sends, receives, puts, fetches;
  for (int i = 0; i < rounds; ++i) {
    if (rank == 1) {
      MPI_Recv(&value, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      MPI_Send(&value, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD);
      continue;
    }
    MPI_Request send, receive;
    received = 0;
    MPI_Irecv(&received, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD, &receive);
    STEP(MPI_Isend(&value, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD, &send));
    record(&sends, i, 0, to_provider);
    usleep(30000);  // For the answer to arrive.
    STEP(MPI_Wait(&receive, MPI_STATUS_IGNORE));
    record(&receives, i, to_completion, to_completion < 0 ? -1 : to_data);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
  }
  if (rank == 0) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);  // Some libraries have no atomics on some devices.
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    for (int i = 0; i < rounds; ++i) {
      STEP(MPI_Put(&value, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, win));
      record(&puts, i, 0, to_provider);
      MPI_Win_flush(1, win);
      STEP(MPI_Fetch_and_op(&value, &old, MPI_INT64_T, 1, 0, MPI_SUM, win));
      record(&fetches, i, 0, to_provider);
      MPI_Win_flush(1, win);
    }
    MPI_Win_unlock(1, win);
    report("isend", "the post", &sends);
    report("put", "the post", &puts);
    report("fetch-op", "the post", &fetches);
    report("completion", "the data", &receives);
  }
  MPI_Win_free(&win);
  return MPI_Finalize();
}
