// Traffic that checks itself, for failover_test.py to run while it takes links down. Rank 0 prints "running"
// once all rails are in use. The rounds go on until the file TEST_STOP exists and all are in use again: no
// rank needs the tunnel, and each has read more than TEST_STRIPED_PERCENT of a round through the other rails.
#include <unistd.h>

#include <array>
#include <functional>
#include <random>

#include "base/format.hpp"
#include "pt2pt/common.hpp"

namespace {

std::uint64_t in_all(std::uint64_t own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_UINT64_T, MPI_SUM, WORLD);
  return own;
}

class Outage : public testing::Test {
 protected:
  struct Cells {
    std::int64_t guarded, added, fetched, entered, highest;
    double summed;
    std::array<std::uint8_t, 20000> block;
  };

  void SetUp() override {
    OK(MPI_Win_allocate(sizeof(Cells), 1, MPI_INFO_NULL, WORLD, &cells_, &win_));
    MPI_Win_set_errhandler(win_, MPI_ERRORS_RETURN);
    *cells_ = {};
    MPI_Barrier(WORLD);
  }
  void TearDown() override {
    if (!HasFailure()) MPI_Win_free(&win_);
  }

  void repeat(const std::function<void()>& round) {
    const char* const share = std::getenv("TEST_STRIPED_PERCENT");
    enum { starting, running, stopping, stopped } stage = starting;
    for (bool has_striped = false; stage != stopped; ++rounds_) {
      const Tally tunnelled("verbs_tunnelled"), striped("verbs_striped_bytes"), read("zero_copy_bytes");
      round();
      if (HasFailure()) MPI_Abort(WORLD, 1);
      if (stage == running) {
        if (rounds_ % stop_check_ == 0 && in_all(access(std::getenv("TEST_STOP"), F_OK) + 1) != 0)
          stage = stopping;
        continue;
      }
      has_striped = has_striped || share == nullptr || 100 * striped() > std::stoul(share) * read();
      if (in_all(tunnelled() != 0 || !has_striped ? 1 : 0) != 0) continue;
      if (stage == starting && rank_in() == 0) fmt::print("running\n"), std::fflush(stdout);
      stage = stage == starting ? running : stopped;
      has_striped = false;
    }
    MPI_Barrier(WORLD);
    for (const char* name :
         {"verbs_recoveries", "verbs_tunnelled", "verbs_lost_replies", "multicast_repairs"}) {
      const std::uint64_t all = in_all(vb::Counter::named(name).get());
      if (rank_in() == 0) fmt::print("{} {}\n", name, all);
    }
  }

  void messages() {
    constexpr std::array sizes{8, 3000, 8000, 0, 40000, 300, 70000};
    std::vector<Data> sent, received;
    std::vector<MPI_Request> requests;
    const int step = 1 + rounds_ % (size_of() - 1);
    const int to = (rank_in() + step) % size_of(), from = (rank_in() + size_of() - step) % size_of();
    for (const int size : sizes) {
      MPI_Irecv(received.emplace_back(size).data(), size, MPI_BYTE, from, 0, WORLD, &requests.emplace_back());
      MPI_Isend(sent.emplace_back(pattern(size, rounds_ + rank_in())).data(), size, MPI_BYTE, to, 0, WORLD,
                &requests.emplace_back());
    }
    OK(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
    for (std::size_t i = 0; i < sizes.size(); ++i)
      EXPECT_TRUE(received[i] == pattern(sizes[i], rounds_ + from));
  }

  void broadcast() {
    const Data sent = pattern(6000, rounds_);
    Data data = rank_in() == rounds_ % size_of() ? sent : Data(sent.size());
    OK(MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_BYTE, rounds_ % size_of(), WORLD));
    EXPECT_TRUE(data == sent);
  }

  // The block always belongs to the count, which only a holder of the exclusive lock may raise.
  void under_locks(int target, int bytes) {
    for (const int type : {int{MPI_LOCK_EXCLUSIVE}, int{MPI_LOCK_SHARED}}) {
      std::int64_t count = -1;
      Data block(bytes);
      OK(MPI_Win_lock(type, target, 0, win_));
      OK(MPI_Get(&count, 1, MPI_INT64_T, target, offsetof(Cells, guarded), 1, MPI_INT64_T, win_));
      OK(MPI_Get(block.data(), bytes, MPI_BYTE, target, offsetof(Cells, block), bytes, MPI_BYTE, win_));
      OK(MPI_Win_flush(target, win_));
      EXPECT_TRUE(count == 0 || block == pattern(bytes, static_cast<int>(count)));
      if (type == MPI_LOCK_EXCLUSIVE) {
        block = pattern(bytes, static_cast<int>(++count));
        OK(MPI_Put(&count, 1, MPI_INT64_T, target, offsetof(Cells, guarded), 1, MPI_INT64_T, win_));
        OK(MPI_Put(block.data(), bytes, MPI_BYTE, target, offsetof(Cells, block), bytes, MPI_BYTE, win_));
      }
      OK(MPI_Win_unlock(target, win_));
    }
  }

  // The sum of doubles takes the target's ticket lock.
  void accumulates(int target) {
    const std::int64_t one = 1;
    const double half = 0.5;
    std::int64_t old = -1;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win_));
    OK(MPI_Accumulate(&one, 1, MPI_INT64_T, target, offsetof(Cells, added), 1, MPI_INT64_T, MPI_SUM, win_));
    OK(MPI_Accumulate(&half, 1, MPI_DOUBLE, target, offsetof(Cells, summed), 1, MPI_DOUBLE, MPI_SUM, win_));
    OK(MPI_Win_flush(target, win_));
    OK(MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, offsetof(Cells, fetched), MPI_SUM, win_));
    if (const int code = MPI_Win_unlock(target, win_); code != MPI_SUCCESS) {
      FAILS_WITH(MPI_ERR_OTHER, code);
      EXPECT_NE(message_of(code).find("whose result is lost"), std::string::npos) << message_of(code);
    } else {
      EXPECT_GE(old, 0);
      EXPECT_LT(old, std::int64_t{rounds_ + stop_check_ + 1} * size_of());
    }
  }

  // Nobody may leave before all have counted themselves in.
  void barrier() {
    const std::int64_t one = 1;
    std::int64_t entered = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, win_));
    OK(MPI_Accumulate(&one, 1, MPI_INT64_T, 1, offsetof(Cells, entered), 1, MPI_INT64_T, MPI_SUM, win_));
    OK(MPI_Win_flush(1, win_));
    OK(MPI_Ibarrier(WORLD, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Fetch_and_op(nullptr, &entered, MPI_INT64_T, 1, offsetof(Cells, entered), MPI_NO_OP, win_));
    OK(MPI_Win_unlock(1, win_));
    EXPECT_GE(entered, std::int64_t{rounds_ + 1} * size_of());
  }

  void expect_updates(std::uint64_t locked, std::uint64_t accumulated) {
    const std::uint64_t calls = std::uint64_t{1} * rounds_ * size_of();
    OK(MPI_Win_lock(MPI_LOCK_SHARED, rank_in(), 0, win_));
    const Cells own = *cells_;
    OK(MPI_Win_unlock(rank_in(), win_));
    EXPECT_EQ(in_all(own.guarded), locked * calls);
    EXPECT_EQ(in_all(own.added), accumulated * calls);
    EXPECT_EQ(in_all(own.fetched), accumulated * calls);
    EXPECT_EQ(in_all(static_cast<std::uint64_t>(2 * own.summed)), accumulated * calls);
  }

  Cells* cells_ = nullptr;
  MPI_Win win_ = MPI_WIN_NULL;
  int rounds_ = 0, stop_check_ = 1;
};

TEST_F(Outage, Mixed) {
  std::mt19937 random(rank_in());
  repeat([&] {
    messages();
    broadcast();
    under_locks(static_cast<int>(random() % size_of()), sizeof(Cells::block));
    accumulates(static_cast<int>(random() % size_of()));
    barrier();
  });
  expect_updates(1, 1);
}

// In these three, most of what a link can lose is the reply to an atomic of the library's own.
TEST_F(Outage, Locks) {
  stop_check_ = 16;
  repeat([&] {
    under_locks(1, 8);
    accumulates(1);
  });
  expect_updates(1, 1);
}

TEST_F(Outage, Maxima) {
  stop_check_ = 16;
  repeat([&] {
    const std::int64_t own = std::int64_t{rounds_} * size_of() + rank_in();
    std::int64_t seen = -1;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, win_));
    OK(MPI_Accumulate(&own, 1, MPI_INT64_T, 1, offsetof(Cells, highest), 1, MPI_INT64_T, MPI_MAX, win_));
    OK(MPI_Fetch_and_op(nullptr, &seen, MPI_INT64_T, 1, offsetof(Cells, highest), MPI_NO_OP, win_));
    OK(MPI_Win_unlock(1, win_));
    EXPECT_GE(seen, own);
  });
}

TEST_F(Outage, Barriers) {
  stop_check_ = 16;
  repeat([&] {
    for (int i = 0; i < 8; ++i) {
      MPI_Request request = MPI_REQUEST_NULL;
      OK(MPI_Ibarrier(WORLD, &request));
      OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    barrier();
  });
}

}  // namespace
