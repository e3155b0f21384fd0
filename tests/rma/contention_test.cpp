// Many origins at one location: ranks on every node, the target itself, and threads.
#include <numeric>
#include <thread>

#include "memory/drivers.hpp"
#include "shapes.hpp"

namespace {

ON_EVERY_FLAVOR(Contention);
ON_EVERY_FLAVOR(Threads);

template <class T>
void expect_all_differ(const std::vector<T>& mine, MPI_Datatype type) {
  std::vector<T> all(mine.size() * size_of());
  const int count = static_cast<int>(mine.size());
  MPI_Allgather(mine.data(), count, type, all.data(), count, type, MPI_COMM_WORLD);
  std::sort(all.begin(), all.end());
  EXPECT_EQ(std::adjacent_find(all.begin(), all.end()), all.end());
}

// Adds 1 to cell 1 in each of three ways, and to cells 0 and 2 once.
template <class T>
void add_in_every_way(const TestWindow& win, MPI_Datatype type, MPI_Aint byte) {
  const std::array<T, 3> ones{1, 1, 1};
  const MPI_Aint middle = win.at(0, byte + sizeof(T));
  T seen = 0;
  OK(MPI_Accumulate(ones.data(), 3, type, 0, win.at(0, byte), 3, type, MPI_SUM, win));
  OK(MPI_Fetch_and_op(ones.data(), &seen, type, 0, middle, MPI_SUM, win));
  OK(MPI_Win_flush(0, win));
  if constexpr (std::is_integral_v<T>) {
    for (T guess = seen + 1;; guess = seen) {
      const T desired = guess + 1;
      OK(MPI_Compare_and_swap(&desired, &guess, &seen, type, 0, middle, win));
      OK(MPI_Win_flush(0, win));
      if (seen == guess) break;
    }
  } else {
    OK(MPI_Get_accumulate(ones.data(), 1, type, &seen, 1, type, 0, middle, 1, type, MPI_SUM, win));
    OK(MPI_Win_flush(0, win));
  }
}

void add_to_every_type(const TestWindow& win, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    add_in_every_way<std::uint8_t>(win, MPI_UINT8_T, 0);
    add_in_every_way<std::int32_t>(win, MPI_INT32_T, 4);
    add_in_every_way<std::int64_t>(win, MPI_INT64_T, 16);
    add_in_every_way<double>(win, MPI_DOUBLE, 40);
  }
}

template <class T>
void expect_total(const TestWindow& win, MPI_Aint byte, int rounds) {
  EXPECT_EQ(win.contents<T>(3, byte), (std::vector{T(rounds), T(3 * rounds), T(rounds)}));
}

void expect_totals(const TestWindow& win, int rounds) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() != 0) return;
  OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
  expect_total<std::uint8_t>(win, 0, rounds);
  expect_total<std::int32_t>(win, 4, rounds);
  expect_total<std::int64_t>(win, 16, rounds);
  expect_total<double>(win, 40, rounds);
  OK(MPI_Win_unlock(0, win));
}

// Only updates in shared memory are so short that it takes many for two to meet. Copies from a GPU are not.
bool is_quick(Flavor flavor) {
  return flavor == Flavor::allocated && on_one_node() && !vb::memory::may_have_gpus();
}

TEST_P(Contention, NoUpdateIsLost) {
  const int rounds = scaled(is_quick(GetParam()) ? 20000 : 150, 5);
  const TestWindow win(GetParam(), 64);
  const Tally handled("rma_handler_requests");
  OK(MPI_Win_lock_all(0, win));
  add_to_every_type(win, rounds);
  OK(MPI_Win_unlock_all(win));
  if (over_verbs() && rank_in() == 1) {
    EXPECT_EQ(handled() == 0, with_nic_atomics());
  }
  expect_totals(win, rounds * size_of());
}

TEST_P(Contention, AWideAccumulateMeetsFetches) {
  const int rounds = scaled(30, GetParam() == Flavor::allocated ? 30 : 3);
  const int target = size_of() - 1;
  const TestWindow win(GetParam(), 96 * 8);
  const std::vector<std::uint64_t> threes(96, 3);
  const std::uint64_t five = 5;
  std::vector<std::uint64_t> fetched(rounds);
  OK(MPI_Win_lock_all(0, win));
  for (std::uint64_t& old : fetched) {
    OK(MPI_Accumulate(threes.data(), 96, MPI_UINT64_T, target, win.at(target), 96, MPI_UINT64_T, MPI_SUM,
                      win));
    OK(MPI_Fetch_and_op(&five, &old, MPI_UINT64_T, target, win.at(target, 80), MPI_SUM, win));
    OK(MPI_Win_flush(target, win));
  }
  OK(MPI_Win_unlock_all(win));
  expect_all_differ(fetched, MPI_UINT64_T);
  if (rank_in() != target) return;
  std::vector<std::uint64_t> expected(96, 3 * rounds * size_of());
  expected[10] = 8 * rounds * size_of();
  EXPECT_EQ(win.contents<std::uint64_t>(96), expected);
}

// The run starts and ends inside a word, and its sums wrap.
TEST_P(Contention, NarrowElementsCarryNothingOver) {
  const int rounds = scaled(is_quick(GetParam()) ? 20001 : 31, 3);
  const TestWindow win(GetParam(), 32);
  const std::vector<std::uint8_t> addends(26, 201);
  std::uint8_t old = 0;
  OK(MPI_Win_lock_all(0, win));
  for (int round = 0; round < rounds; ++round) {
    OK(MPI_Accumulate(addends.data(), 26, MPI_UINT8_T, 0, win.at(0, 3), 26, MPI_UINT8_T, MPI_SUM, win));
    OK(MPI_Fetch_and_op(addends.data(), &old, MPI_UINT8_T, 0, win.at(0, 12), MPI_SUM, win));
    OK(MPI_Win_flush(0, win));
  }
  OK(MPI_Win_unlock_all(win));
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() != 0) return;
  std::vector<std::uint8_t> expected(32);
  std::fill_n(&expected[3], 26, static_cast<std::uint8_t>(201 * rounds * size_of()));
  expected[12] *= 2;
  EXPECT_EQ(win.contents<std::uint8_t>(32), expected);
}

// Every value that is swapped in must come out again exactly once.
TEST_P(Contention, SwapsLoseNoValue) {
  const TestWindow win(GetParam(), 8);
  std::vector<std::int64_t> fetched(scaled(300, 8));
  std::int64_t value = rank_in() * 1000;
  OK(MPI_Win_lock_all(0, win));
  for (std::int64_t& old : fetched) {
    OK(MPI_Fetch_and_op(&++value, &old, MPI_INT64_T, 0, win.at(0), MPI_REPLACE, win));
    OK(MPI_Win_flush_local(0, win));
  }
  OK(MPI_Win_unlock_all(win));
  expect_all_differ(fetched, MPI_INT64_T);
}

// Writers add to two cells by get and put, one after the other; readers must always find them equal.
TEST_P(Contention, LocksExclude) {
  const int rounds = scaled(100, 4);
  const TestWindow win(GetParam(), 2 * sizeof(int));
  std::array<int, 2> cells{};
  for (int round = 0; round < rounds; ++round) {
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    for (const int byte : {0, 4}) {
      OK(MPI_Get(cells.data(), 1, MPI_INT, 0, win.at(0, byte), 1, MPI_INT, win));
      OK(MPI_Win_flush(0, win));
      ++cells[0];
      OK(MPI_Put(cells.data(), 1, MPI_INT, 0, win.at(0, byte), 1, MPI_INT, win));
      OK(MPI_Win_flush_local(0, win));
    }
    OK(MPI_Win_unlock(0, win));
    OK(round % 2 == 0 ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    OK(MPI_Get(cells.data(), 2, MPI_INT, 0, win.at(0), 2, MPI_INT, win));
    OK(round % 2 == 0 ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win));
    ASSERT_EQ(cells[0], cells[1]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    EXPECT_EQ(win.contents<int>(2), std::vector(2, rounds * size_of()));
  }
}

// Between nodes these go packed, by get and put, and by atomics, and within a node by the origin's CPU.
template <class T>
void add_to_the_same_elements(Flavor flavor, MPI_Datatype item, int rounds) {
  constexpr int count = 40;
  const TestWindow win(flavor, 2 * count * sizeof(T));
  const Type alternate(MPI_Type_vector, count, 1, 2, item);
  const std::vector<T> ones(2 * count, 1);
  OK(MPI_Win_lock_all(0, win));
  for (int step = 0; step < 3 * rounds; ++step) {
    const int way = (step + rank_in()) % 3, length = std::array{count, 2 * count, 1}[way];
    OK(MPI_Accumulate(ones.data(), length, item, 0, win.at(0), way == 0 ? 1 : length,
                      way == 0 ? alternate : item, MPI_SUM, win));
  }
  OK(MPI_Win_unlock_all(win));
  MPI_Barrier(MPI_COMM_WORLD);
  std::vector<T> totals(2 * count);
  for (int i = 0; i < 2 * count; ++i) totals[i] = (i == 0 ? 3 : 2 - i % 2) * rounds * size_of();
  if (rank_in() == 0) {
    EXPECT_EQ(win.contents<T>(2 * count), totals);
  }
}

TEST_P(Contention, StridedAndContiguousUpdatesExcludeEachOther) {
  add_to_the_same_elements<double>(GetParam(), MPI_DOUBLE, scaled(30, 4));
  add_to_the_same_elements<std::int64_t>(GetParam(), MPI_INT64_T, scaled(3, 1));
}

template <class Work>
void in_threads(int count, Work work) {
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
}

// The threads also race to take the lock that MPI_Win_lock_all has put off.
TEST_P(Threads, ShareAnEpoch) {
  const int rounds = scaled(20, 2);
  const TestWindow win(GetParam(), 64);
  OK(MPI_Win_lock_all(0, win));
  in_threads(3, [&](int /*index*/) {
    add_to_every_type(win, rounds);
    OK(MPI_Win_flush_all(win));
  });
  OK(MPI_Win_unlock_all(win));
  expect_totals(win, 3 * rounds * size_of());
}

// Together they use more layouts than an origin keeps, so that one thread evicts while another sends.
TEST_P(Threads, EvictEachOthersLayouts) {
  constexpr int count = 60, threads = 3;
  const TestWindow win(GetParam(), threads * 4 * count * sizeof(double));
  OK(MPI_Win_lock_all(0, win));
  in_threads(threads, [&](int index) {
    const int to = next_rank();
    const MPI_Aint base = win.at(to, index * 4 * count * MPI_Aint{sizeof(double)});
    for (int round = 0; round < scaled(12, 4); ++round) {
      const Shape shape = scattered(count, threads * round + index);
      std::vector<double> data(count), back(count);
      std::iota(data.begin(), data.end(), round);
      OK(MPI_Put(data.data(), count, MPI_DOUBLE, to, base, 1, *shape.type, win));
      OK(MPI_Win_flush(to, win));
      OK(MPI_Accumulate(data.data(), count, MPI_DOUBLE, to, base, 1, *shape.type, MPI_SUM, win));
      OK(MPI_Win_flush(to, win));
      OK(MPI_Get(back.data(), count, MPI_DOUBLE, to, base, 1, *shape.type, win));
      OK(MPI_Win_flush_local(to, win));
      for (int i = 0; i < count; ++i) ASSERT_EQ(back[i], 2 * data[i]);
    }
  });
  OK(MPI_Win_unlock_all(win));
}

TEST_P(Threads, LockATargetEach) {
  const int rounds = scaled(50, 4);
  const TestWindow win(GetParam(), sizeof(int));
  in_threads(size_of(), [&](int target) {
    const int one = 1;
    for (int round = 0; round < rounds; ++round) {
      MPI_Request request = MPI_REQUEST_NULL;
      int old = 0;
      OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
      OK(MPIX_Rfetch_and_op(&one, &old, MPI_INT, target, win.at(target), MPI_SUM, win, &request));
      OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
      EXPECT_GE(old, round);
      OK(MPI_Win_unlock(target, win));
    }
  });
  MPI_Barrier(MPI_COMM_WORLD);
  OK(MPI_Win_lock(MPI_LOCK_SHARED, rank_in(), 0, win));
  EXPECT_EQ(*win.memory<int>(), rounds * size_of());
  OK(MPI_Win_unlock(rank_in(), win));
}

}  // namespace
