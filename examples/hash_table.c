// A hash table spread over all ranks, with open addressing. An insert claims its slot with one
// compare-and-swap, so no rank ever does anything for another.
//
//   mpicc hash_table.c -o hash_table && mpiexec -n 4 ./hash_table [KEYS]
//
// Every rank counts one occurrence of each key, and then checks that all ranks' counts arrived.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEY, COUNT, SLOT_WORDS };  // A key of 0 marks a free slot.

typedef struct {
  MPI_Win win;
  uint64_t ranks, slots_per_rank;
} Table;

typedef struct {
  int rank;
  MPI_Aint word;
} Slot;

static Slot probe(const Table* table, uint64_t key, uint64_t attempt) {
  const uint64_t hash = (key * 0x9e3779b97f4a7c15U) >> 24;
  const uint64_t index = (hash + attempt) % (table->ranks * table->slots_per_rank);
  return (Slot){(int)(index / table->slots_per_rank), (MPI_Aint)(index % table->slots_per_rank * SLOT_WORDS)};
}

// The table must have a free slot.
static void add(const Table* table, uint64_t key, uint64_t amount) {
  const uint64_t vacant = 0;
  for (uint64_t attempt = 0, found = 0;; ++attempt) {
    const Slot slot = probe(table, key, attempt);
    MPI_Compare_and_swap(&key, &vacant, &found, MPI_UINT64_T, slot.rank, slot.word + KEY, table->win);
    MPI_Win_flush(slot.rank, table->win);
    if (found == vacant || found == key) {
      MPI_Accumulate(&amount, 1, MPI_UINT64_T, slot.rank, slot.word + COUNT, 1, MPI_UINT64_T, MPI_SUM,
                     table->win);
      MPI_Win_flush_local(slot.rank, table->win);
      return;
    }
  }
}

// Not while others add: a get is not atomic.
static uint64_t count_of(const Table* table, uint64_t key) {
  for (uint64_t attempt = 0;; ++attempt) {
    const Slot slot = probe(table, key, attempt);
    uint64_t words[SLOT_WORDS];
    MPI_Get(words, SLOT_WORDS, MPI_UINT64_T, slot.rank, slot.word, SLOT_WORDS, MPI_UINT64_T, table->win);
    MPI_Win_flush(slot.rank, table->win);
    if (words[KEY] == key || words[KEY] == 0) return words[COUNT];
  }
}

int main(int argc, char** argv) {
  char* end = "";
  const long keys = argc > 1 ? strtol(argv[1], &end, 10) : 10000;
  if (*end != '\0' || keys < 1 || keys > 1000000000) {
    fprintf(stderr, "usage: hash_table [KEYS], with 1 to 1000000000 keys\n");
    return 2;
  }
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  Table table = {MPI_WIN_NULL, (uint64_t)ranks, (uint64_t)(2 * keys / ranks + 1)};
  const size_t bytes = table.slots_per_rank * SLOT_WORDS * sizeof(uint64_t);
  void* memory = NULL;
  MPI_Win_allocate((MPI_Aint)bytes, sizeof(uint64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &table.win);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, table.win);
  memset(memory, 0, bytes);
  MPI_Win_sync(table.win);
  MPI_Barrier(MPI_COMM_WORLD);

  for (long key = 1; key <= keys; ++key) add(&table, (uint64_t)key, 1);
  MPI_Win_flush_all(table.win);
  MPI_Barrier(MPI_COMM_WORLD);

  long wrong = count_of(&table, (uint64_t)keys + 1) != 0;
  for (long key = 1; key <= keys; ++key) wrong += count_of(&table, (uint64_t)key) != table.ranks;
  MPI_Win_unlock_all(table.win);
  MPI_Win_free(&table.win);
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) printf("%d ranks counted %ld keys; %ld lookups were wrong\n", ranks, keys, wrong);
  MPI_Finalize();
  return wrong != 0;
}
