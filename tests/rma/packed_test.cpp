// Which strided calls travel packed. Rank 0 is the origin, and rank 1 the target on another node, which an
// RDMA netmod reaches.
#include <numeric>

#include "shapes.hpp"
#include "support/absence.hpp"

namespace {

ON_EVERY_FLAVOR(Packed);

// The requests to rank 1's CPU that an epoch with this one call needs.
std::uint64_t requests_for(MPI_Win win, auto call, int lock = MPI_LOCK_SHARED) {
  const Tally requests("rma_handler_requests");
  EXPECT_TRUE(has_class(MPI_Win_lock(lock, 1, 0, win), MPI_SUCCESS));
  EXPECT_TRUE(has_class(call(), MPI_SUCCESS));
  EXPECT_TRUE(has_class(MPI_Win_unlock(1, win), MPI_SUCCESS));
  return requests();
}

// The same for a put, a get and an accumulate of rows with gaps between them.
using Requests = std::array<std::uint64_t, 3>;
Requests requests_for_rows(const TestWindow& win, int rows, int columns) {
  const Type type(MPI_Type_vector, rows, columns, 2 * columns, MPI_DOUBLE);
  const int count = rows * columns;
  std::vector<double> data(count);
  return {
      requests_for(win, [&] { return MPI_Put(data.data(), count, MPI_DOUBLE, 1, win.at(1), 1, type, win); }),
      requests_for(win, [&] { return MPI_Get(data.data(), count, MPI_DOUBLE, 1, win.at(1), 1, type, win); }),
      requests_for(win, [&] {
        return MPI_Accumulate(data.data(), count, MPI_DOUBLE, 1, win.at(1), 1, type, MPI_SUM, win);
      })};
}

TEST_P(Packed, ManyShortRunsAreOneMessageAndLongRunsNone) {
  const TestWindow win(GetParam(), 1 << 18);
  at_origin([&] {
    EXPECT_EQ(requests_for_rows(win, 250, 1), (Requests{2, 1, 1}));  // A second request confirms the put.
    EXPECT_EQ(requests_for_rows(win, 1, 250), Requests{});
    EXPECT_EQ(requests_for_rows(win, 4, 4096), Requests{});
  });
}

TEST_P(Packed, TheHintKeepsAllOnTheAdapter) {
  const TestWindow win(GetParam(), 1 << 12, rank_in() == 1 ? "verbena_adapter_only" : nullptr);
  at_origin([&] { EXPECT_EQ(requests_for_rows(win, 50, 1), Requests{}); });
}

TEST_P(Packed, WordsGoInBulkOnlyWhereNoAtomicCanMeetThem) {
  constexpr int count = 50;
  const TestWindow win(GetParam(), 2 * count * sizeof(std::int64_t));
  at_origin([&] {
    const Type alternate(MPI_Type_vector, count, 1, 2, MPI_INT64_T);
    const std::vector<std::int64_t> ones(count, 1);
    const auto add = [&] {
      return MPI_Accumulate(ones.data(), count, MPI_INT64_T, 1, win.at(1), 1, alternate, MPI_SUM, win);
    };
    EXPECT_EQ(requests_for(win, add, MPI_LOCK_SHARED), GetParam() == Flavor::locking ? 1 : 0);
    EXPECT_EQ(requests_for(win, add, MPI_LOCK_EXCLUSIVE), 1);
  });
  if (rank_in() != 1) return;
  for (int i = 0; i < 2 * count; ++i) ASSERT_EQ(win.memory<std::int64_t>()[i], i % 2 == 0 ? 2 : 0);
}

// Under an exclusive lock a replacement is a plain write, which a handler's request could overtake. The
// answer to an atomic shows that it has been placed.
TEST(PackedOrder, AnAccumulateWaitsOnlyForAnUnconfirmedWrite) {
  constexpr int count = 50;
  const TestWindow win(Flavor::created, 2 * count * sizeof(double));
  at_origin([&] {
    const Type alternate(MPI_Type_vector, count, 1, 2, MPI_DOUBLE);
    const double five = 5;
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    OK(MPI_Accumulate(&five, 1, MPI_DOUBLE, 1, 0, 1, MPI_DOUBLE, MPI_REPLACE, win));
    for (const unsigned expected : {1, 0}) {
      const Tally atomics(over_verbs() ? "verbs_atomics" : "ucx_atomics");
      std::vector<double> old(count);
      OK(MPI_Get_accumulate(nullptr, 0, MPI_DOUBLE, old.data(), count, MPI_DOUBLE, 1, 0, 1, alternate,
                            MPI_NO_OP, win));
      OK(MPI_Win_flush_local(1, win));
      EXPECT_EQ(old[0], five);
      EXPECT_EQ(atomics(), expected);
    }
    OK(MPI_Win_unlock(1, win));
  });
}

TEST_P(Packed, TheTargetNeedNotCallMpi) {
  constexpr int count = 250;
  const TestWindow win(GetParam(), 4 * count * sizeof(double));
  const Shape shape = scattered(count, 1);
  const Absence absence(1, Absence::Kind::computing);
  if (rank_in() == 0) {
    const std::vector<double> ones(count, 1);
    std::vector<double> got(count);
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    OK(MPI_Put(ones.data(), count, MPI_DOUBLE, 1, win.at(1), 1, *shape.type, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Accumulate(ones.data(), count, MPI_DOUBLE, 1, win.at(1), 1, *shape.type, MPI_SUM, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Rget(got.data(), count, MPI_DOUBLE, 1, win.at(1), 1, *shape.type, win, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(got, std::vector<double>(count, 2));
    OK(MPI_Win_unlock(1, win));
    absence.end();
  } else if (rank_in() == 1) {
    absence.leave();
    for (const int item : shape.items) EXPECT_EQ(win.memory<double>()[item], 2);
  }
}

// The accumulate lock is taken for 256 KiB at a time, and here that ends within a row.
TEST(PackedPieces, ALongAccumulateReachesEachElementOnce) {
  constexpr int rows = 12'000, count = 3 * rows;
  const TestWindow win(Flavor::created, 4 * rows * sizeof(double));
  std::iota(win.memory<double>(), win.memory<double>() + 4 * rows, 0);
  at_origin([&] {
    const Type type(MPI_Type_vector, rows, 3, 4, MPI_DOUBLE);
    std::vector<double> given(count), old(count), expected(count);
    for (int i = 0, item = 0; i < count; ++i, item += i % 3 == 0 ? 2 : 1) expected[i] = given[i] = item;
    EXPECT_GT(requests_for(win,
                           [&] {
                             return MPI_Get_accumulate(given.data(), count, MPI_DOUBLE, old.data(), count,
                                                       MPI_DOUBLE, 1, 0, 1, type, MPI_SUM, win);
                           }),
              1);
    EXPECT_TRUE(old == expected);
  });
  if (rank_in() != 1) return;
  std::vector<double> expected(4 * rows);
  for (int i = 0; i < 4 * rows; ++i) expected[i] = i % 4 == 3 ? i : 2 * i;
  EXPECT_TRUE(win.contents<double>(4 * rows) == expected);
}

// Gets the elements of a new datatype from memory that holds their indices, and returns the requests for it.
std::uint64_t get_scattered(const TestWindow& win, int count, unsigned seed) {
  const Shape shape = scattered(count, seed);
  std::vector<double> got(count);
  const std::uint64_t requests = requests_for(
      win, [&] { return MPI_Get(got.data(), count, MPI_DOUBLE, 1, win.at(1), 1, *shape.type, win); });
  EXPECT_TRUE(std::ranges::equal(got, shape.items)) << "seed " << seed;
  return requests;
}

TEST(PackedLayouts, OneIsSentAtItsSecondUseAndKnownByItsContents) {
  constexpr int count = 500;
  const TestWindow win(Flavor::created, 4 * count * sizeof(double));
  std::iota(win.memory<double>(), win.memory<double>() + 4 * count, 0);
  at_origin([&] {
    for (unsigned seed = 0; seed < 3; ++seed) {
      const Tally sent("rma_layouts_sent");
      EXPECT_GT(get_scattered(win, count, seed), 1);
      EXPECT_EQ(sent(), 0);
      get_scattered(win, count, seed);
      for (unsigned earlier = 0; earlier <= seed; ++earlier) EXPECT_EQ(get_scattered(win, count, earlier), 1);
      EXPECT_EQ(sent(), 1);
    }
  });
}

// A target has room for 2 MiB of descriptions, with 16 bytes for each run, and an origin keeps 8 of them.
TEST(PackedBudget, EvictedLayoutsMakeRoomAndTheOthersAreListed) {
  const auto layouts_kept = [](int count, unsigned layouts) {
    const TestWindow win(Flavor::created, 4 * count * MPI_Aint{sizeof(double)});
    std::iota(win.memory<double>(), win.memory<double>() + 4 * count, 0);
    const Tally sent("rma_layouts_sent");
    at_origin([&] {
      for (unsigned use = 0; use < 2 * layouts; ++use) get_scattered(win, count, use / 2);
    });
    return sent();
  };
  const std::array kept{layouts_kept(30'000, 5), layouts_kept(14'000, 11), layouts_kept(40'000, 1)};
  if (rank_in() == 0) {
    EXPECT_EQ(kept, (std::array<std::uint64_t, 3>{4, 11, 0}));
  }
}

}  // namespace
