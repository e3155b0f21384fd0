// Windows on the program's own memory, inside a node. Rank 0 is the origin, and rank 1 the target.
#include <numeric>

#include "rma/windows.hpp"
#include "support/absence.hpp"
#include "support/cross_memory.hpp"

namespace {

constexpr int words = 200'000;

void access_a_stopped_target(int* memory) {
  std::iota(memory, memory + words, 0);
  MPI_Win window = MPI_WIN_NULL;
  OK(MPI_Win_create(memory, words * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window));
  const Absence absence(1, Absence::Kind::stopped);
  // Blocks of 100 words in every 200.
  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(words / 200, 100, 200, MPI_INT, &blocks));
  OK(MPI_Type_commit(&blocks));
  if (rank_in() == 1) absence.leave();
  if (rank_in() == 0) {
    absence.await_start();
    const Tally requests("rma_handler_requests");
    std::vector<int> all(words), half(words / 2);
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window));
    OK(MPI_Get(all.data(), words, MPI_INT, 1, 0, words, MPI_INT, window));
    OK(MPI_Get(half.data(), words / 2, MPI_INT, 1, 100, 1, blocks, window));
    OK(MPI_Win_flush(1, window));
    for (int i = 0; i < words; ++i) ASSERT_EQ(std::exchange(all[i], -i), i);
    for (int i = 0; i < words / 2; ++i) ASSERT_EQ(half[i], 100 + i / 100 * 200 + i % 100);
    OK(MPI_Put(all.data(), 1, blocks, 1, 0, 1, blocks, window));
    OK(MPI_Put(&all[150], 1, MPI_INT, 1, 150, 1, MPI_INT, window));
    OK(MPI_Win_unlock(1, window));
    EXPECT_EQ(requests(), 0);
    absence.end();
  }
  OK(MPI_Win_free(&window));
  OK(MPI_Type_free(&blocks));
  for (int i = 0; i < words; ++i)
    ASSERT_EQ(memory[i], rank_in() == 1 && (i % 200 < 100 || i == 150) ? -i : i);
}

TEST(Neighbour, PutsAndGetsNeedNoThreadOfTheTarget) {
  if (!kernel_copies()) GTEST_SKIP() << "cross-memory attach is refused here";
  std::vector<int> memory(words);
  access_a_stopped_target(memory.data());
}

TEST(Neighbour, MemoryFromAllocMemIsMapped) {
  int* memory = nullptr;
  OK(MPI_Alloc_mem((words + 3) * sizeof(int), MPI_INFO_NULL, &memory));
  const Tally copied("shm_cross_memory_bytes");
  access_a_stopped_target(memory + 3);
  EXPECT_EQ(copied(), 0);
  OK(MPI_Free_mem(memory));
}

// Windows of all ranks alternate with windows of pairs, whose members change.
TEST(Neighbour, AWindowInTheSegmentOfAFreedOneStartsAfresh) {
  const Tally reused("rma_segments_reused");
  for (int round = 0; round < 24; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    OK(MPI_Comm_split(MPI_COMM_WORLD, round % 2 * ((rank_in() + round / 6) % size_of() / 2),
                      -round * rank_in(), &comm));
    const int count = 1 + round * 131 % 3000, next = (rank_in(comm) + 1) % size_of(comm);
    int* memory = nullptr;
    MPI_Win window = MPI_WIN_NULL;
    OK(MPI_Win_allocate(count * 4L, 4, MPI_INFO_NULL, comm, &memory, &window));
    ASSERT_EQ(std::count(memory, memory + count, 0), count);
    OK(MPI_Barrier(comm));
    const std::vector<int> ones(count, round + 1);
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window));
    OK(MPI_Accumulate(ones.data(), count, MPI_INT, next, 0, count, MPI_INT, MPI_SUM, window));
    OK(MPI_Win_unlock(next, window));
    OK(MPI_Win_fence(0, window));
    ASSERT_EQ(std::count(memory, memory + count, round + 1), count);
    OK(MPI_Win_free(&window));
    OK(MPI_Comm_free(&comm));
  }
  EXPECT_GE(reused(), 6);
}

}  // namespace
