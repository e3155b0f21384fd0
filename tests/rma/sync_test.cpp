// Epochs, locks and progress.
#include <atomic>
#include <thread>

#include "rma/locks.hpp"
#include "rma/window.hpp"
#include "windows.hpp"

namespace {

using namespace std::chrono_literals;

ON_EVERY_FLAVOR(Sync);

MPI_Group group_of(std::vector<int> ranks) {
  MPI_Group world = MPI_GROUP_NULL, group = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, static_cast<int>(ranks.size()), ranks.data(), &group);
  MPI_Group_free(&world);
  return group;
}

int put(const TestWindow& win, int rank, const int& value, MPI_Aint byte = 0) {
  return MPI_Put(&value, 1, MPI_INT, rank, win.at(rank, byte), 1, MPI_INT, win);
}

int fetch(const TestWindow& win, int rank) {
  int value = -1;
  EXPECT_EQ(MPI_Fetch_and_op(nullptr, &value, MPI_INT, rank, win.at(rank), MPI_NO_OP, win), MPI_SUCCESS);
  EXPECT_EQ(MPI_Win_flush(rank, win), MPI_SUCCESS);
  return value;
}

vb::rma::Targets& targets_of(const TestWindow& win) {
  return vb::find<vb::rma::Window>(reinterpret_cast<std::uintptr_t>(MPI_Win{win}))->targets;
}

void cancel_waits(const TestWindow& win) {
  const vb::comm::Comm& comm = *targets_of(win).comm;
  const vb::Guard guard = comm.channel->guard();
  comm.channel->cancel(comm.context);
}

TEST_P(Sync, PostStartCompleteWait) {
  const TestWindow win(GetParam(), sizeof(int));
  MPI_Group origin = group_of({previous_rank()}), target = group_of({next_rank()});
  for (int round = 1; round <= 6; ++round) {
    const int assertion = round % 3 == 0 ? MPI_MODE_NOCHECK : 0;
    // An origin that did not wait for the post would be overwritten.
    if (rank_in() == 0) std::this_thread::sleep_for(1ms);
    *win.memory<int>() = 0;
    OK(MPI_Win_post(origin, assertion, win));
    if (assertion != 0) MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_Win_start(target, assertion, win));
    OK(put(win, next_rank(), round));
    OK(MPI_Win_complete(win));
    if (round % 2 == 0) {
      OK(MPI_Win_wait(win));
    }
    for (int done = round % 2 == 0; done == 0;) OK(MPI_Win_test(win, &done));
    ASSERT_EQ(*win.memory<int>(), round);
  }
  MPI_Group_free(&origin);
  MPI_Group_free(&target);
}

TEST_P(Sync, NonblockingFenceAndFlush) {
  const TestWindow win(GetParam(), 3 * sizeof(int));
  const std::array values{5, 6, 7};
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPIX_Win_ifence(MPI_MODE_NOPRECEDE, win, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  OK(put(win, next_rank(), values[0]));
  // The others start their fence only after rank 0's call has returned.
  if (rank_in() != 0) MPI_Barrier(MPI_COMM_WORLD);
  OK(MPIX_Win_ifence(MPI_MODE_NOSUCCEED, win, &request));
  if (rank_in() == 0) {
    FAILS_WITH(MPI_ERR_RMA_SYNC, put(win, 0, values[1]));
    MPI_Barrier(MPI_COMM_WORLD);
  }
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(*win.memory<int>(), 5);

  OK(MPI_Win_lock_all(0, win));
  for (const int i : {1, 2}) {
    OK(put(win, next_rank(), values[i], 4 * i));
    OK(i == 1 ? MPIX_Win_iflush(next_rank(), win, &request) : MPIX_Win_iflush_all(win, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_Win_sync(win));
    EXPECT_EQ(win.memory<int>()[i], values[i]);
  }
  OK(MPI_Win_unlock_all(win));
}

TEST_P(Sync, OperationsWhoseRequestsWereFreedEndWithTheEpoch) {
  const int count = scaled(200'000, 10'000), to = next_rank();
  const std::vector<int> ones(count, 1);
  for (const int assertion : {0, int{MPI_MODE_NOCHECK}}) {
    std::vector<int> fetched(count, -1);
    const TestWindow win(GetParam(), 3 * count * sizeof(int));
    std::array<MPI_Request, 4> requests{};
    OK(MPI_Win_lock_all(assertion, win));
    OK(MPI_Rput(ones.data(), count, MPI_INT, to, win.at(to), count, MPI_INT, win, requests.data()));
    OK(MPI_Raccumulate(ones.data(), count, MPI_INT, to, win.at(to, 4 * count), count, MPI_INT, MPI_SUM, win,
                       &requests[1]));
    OK(MPIX_Win_iflush_all(win, &requests[2]));
    OK(MPI_Rget(fetched.data(), count, MPI_INT, to, win.at(to, 8 * count), count, MPI_INT, win,
                &requests[3]));
    for (MPI_Request& request : requests) OK(MPI_Request_free(&request));
    OK(MPI_Win_unlock_all(win));
    EXPECT_TRUE(fetched == std::vector<int>(count));
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT_TRUE(win.contents<int>(2 * count) == std::vector<int>(2 * count, 1));
  }
}

// Otherwise a put to each rank, each followed by a local flush, would take quadratic time.
TEST_P(Sync, ALocalFlushLeavesItsTargetsToTheNextRemoteOne) {
  const TestWindow win(GetParam(), size_of() * sizeof(int));
  vb::rma::Targets& targets = targets_of(win);
  const int value = 7;
  OK(MPI_Win_lock_all(0, win));
  for (int rank = 0; rank < size_of(); ++rank) {
    OK(put(win, rank, value, 4 * rank_in()));
    OK(MPI_Win_flush_local_all(win));
    EXPECT_TRUE(targets.busy(vb::rma::CompletionScope::local).empty());
  }
  OK(MPI_Win_flush_all(win));
  for (int rank = 0; rank < size_of(); ++rank) {
    vb::rma::Target& target = targets[rank];
    const vb::Guard guard = target.channel.guard();
    EXPECT_FALSE(target.ordering().needs_flush());
  }
  MPI_Barrier(MPI_COMM_WORLD);
  OK(MPI_Win_sync(win));
  EXPECT_EQ(win.contents<int>(size_of()), std::vector<int>(size_of(), value));
  OK(MPI_Win_unlock_all(win));
}

TEST_P(Sync, ExclusiveHandsOverToLockAll) {
  if (size_of() < 2) return;
  const TestWindow win(GetParam(), 2 * sizeof(int));
  const int first = 77, second = 78;
  if (rank_in() == 0) {
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    OK(put(win, 1, first));
    OK(MPI_Win_flush(1, win));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    std::this_thread::sleep_for(10ms);
    OK(put(win, 1, second, 4));
    OK(MPI_Win_unlock(1, win));
    return;
  }
  std::array<int, 2> seen{};
  OK(MPI_Win_lock_all(0, win));
  if (rank_in() == 1) {  // Its own memory is locked before the call returns.
    EXPECT_EQ(win.contents<int>(2), (std::vector{77, 78}));
  }
  OK(MPI_Get(seen.data(), 2, MPI_INT, 1, win.at(1), 2, MPI_INT, win));
  OK(MPI_Win_unlock_all(win));
  EXPECT_EQ(seen, (std::array{77, 78}));
}

// The readers' epochs overlap and outlast a reader's first timeout. They end only after the writer's epoch.
TEST_P(Sync, AWriterIsNotStarved) {
  const TestWindow win(GetParam(), sizeof(int));
  std::this_thread::sleep_for(rank_in() == 0 ? 15ms : 3ms * rank_in());
  if (rank_in() == 0) {
    const int one = 1;
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    OK(put(win, 0, one));
    OK(MPI_Win_unlock(0, win));
    return;
  }
  for (int seen = 0; seen == 0;) {
    OK(MPI_Win_lock_all(0, win));
    seen = fetch(win, 0);
    std::this_thread::sleep_for(12ms);
    OK(MPI_Win_unlock_all(win));
  }
}

// Ranks 0 and 1 lock their own memory, a writer queues at each, and then each accesses the other.
TEST_P(Sync, LazyReadersPassQueuedWriters) {
  if (size_of() < 4) return;
  const TestWindow win(GetParam(), sizeof(int));
  const int rank = rank_in();
  if (rank < 2) {
    OK(MPI_Win_lock_all(0, win));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank < 2) {
    std::this_thread::sleep_for(1ms * scaled(20, 200));
    EXPECT_EQ(fetch(win, 1 - rank), 0);
    MPI_Sendrecv(nullptr, 0, MPI_INT, 1 - rank, 0, nullptr, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    OK(MPI_Win_unlock_all(win));
  } else if (rank < 4) {
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank - 2, 0, win));
    OK(put(win, rank - 2, rank));
    OK(MPI_Win_unlock(rank - 2, win));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(*win.memory<int>(), rank < 2 ? rank + 2 : 0);
}

// Rank 0 holds its own lock until rank 1 has given up, so only the cancellation can end those waits.
TEST_P(Sync, ACancelledLockWaitFailsAndLeavesNoTrace) {
  if (size_of() < 2) return;
  using vb::rma::Word;
  const TestWindow win(GetParam(), sizeof(int));
  const int value = 4;
  if (rank_in() == 0) {
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
  }
  vb::rma::Target& holder = targets_of(win)[0];
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 1) {
    const std::uint64_t held = holder.fetch_add(Word::lock, 0);
    cancel_waits(win);
    for (const int type : {int{MPI_LOCK_SHARED}, int{MPI_LOCK_EXCLUSIVE}}) {
      const int code = MPI_Win_lock(type, 0, 0, win);
      FAILS_WITH(MPI_ERR_OTHER, code);
      EXPECT_NE(message_of(code).find("cancelled"), std::string::npos) << message_of(code);
      FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_unlock(0, win));
    }
    OK(MPI_Win_lock_all(0, win));
    FAILS_WITH(MPI_ERR_OTHER, put(win, 0, value));
    OK(MPI_Win_unlock_all(win));
    {
      // This writer has to queue behind another one.
      const vb::rma::TicketLock first_writer(holder, Word::writers);
      FAILS_WITH(MPI_ERR_OTHER, MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
    }
    EXPECT_EQ(holder.fetch_add(Word::lock, 0), held);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    { const vb::rma::TicketLock past_the_cancelled_ticket(holder, Word::writers); }
    EXPECT_EQ(*win.memory<int>(), 0);
    OK(MPI_Win_unlock(0, win));
  }
}

// Each rank gives a bad status to an operation on the next one, as a netmod does when its endpoint fails.
TEST_P(Sync, AFailedOperationIsReportedByWhatCompletesIt) {
  const TestWindow win(GetParam(), sizeof(int));
  const int to = next_rank();
  vb::rma::Target& target = targets_of(win)[to];
  OK(MPI_Win_lock(MPI_LOCK_SHARED, to, MPI_MODE_NOCHECK, win));
  const bool can_fail = !target.route.direct();
  if (can_fail) {
    const vb::Guard guard = target.channel.guard();
    ++target.completion().pending;
    EXPECT_TRUE(target.record_post(vb::netmod::Post::posted));
    target.completion().finish(vb::netmod::Status::failed);
  }
  const int expected = can_fail ? MPI_ERR_PROC_ABORTED : MPI_SUCCESS;
  FAILS_WITH(expected, MPI_Win_flush(to, win));
  FAILS_WITH(expected, MPI_Win_flush_local_all(win));
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPIX_Win_iflush(to, win, &request));
  FAILS_WITH(expected, MPI_Wait(&request, MPI_STATUS_IGNORE));
  if (GetParam() != Flavor::dynamic) {  // There, the call itself has to wait for the target.
    int value = 0;
    OK(MPI_Rget(&value, 1, MPI_INT, to, 0, 1, MPI_INT, win, &request));
    FAILS_WITH(expected, MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
  FAILS_WITH(expected, MPI_Win_unlock(to, win));
  // The unlock has ended its epoch all the same.
  FAILS_WITH(expected, MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
}

TEST_P(Sync, TheTargetNeedNotCallMpi) {
  if (size_of() < 2) return;
  const TestWindow win(GetParam(), 2 * sizeof(int));
  if (rank_in() == 1) {
    while (std::atomic_ref(*win.memory<int>()) == 0) std::this_thread::sleep_for(1ms);
    EXPECT_EQ(win.memory<int>()[1], 8);
  } else if (rank_in() == 0) {
    const int value = 8;
    for (const int byte : {4, 0}) {
      OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
      OK(MPI_Accumulate(&value, 1, MPI_INT, 1, win.at(1, byte), 1, MPI_INT, MPI_SUM, win));
      OK(MPI_Win_unlock(1, win));
    }
  }
}

// Rank 0 raises the flag only once rank 1, which just spins, has matched its message.
TEST_P(Sync, SpinningMakesProgress) {
  if (size_of() < 2) return;
  const TestWindow win(GetParam(), sizeof(int));
  OK(MPI_Win_lock_all(MPI_MODE_NOCHECK, win));
  for (const int round : {1, 2}) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank_in() == 1) MPI_Irecv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_in() == 0) {
      std::this_thread::sleep_for(2ms);
      MPI_Ssend(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
      OK(MPI_Accumulate(&round, 1, MPI_INT, 1, win.at(1), 1, MPI_INT, MPI_REPLACE, win));
      OK(MPI_Win_flush(1, win));
    } else if (rank_in() == 1) {
      while ((round == 1 ? fetch(win, 1) : std::atomic_ref(*win.memory<int>()).load()) != round) {
        if (round == 2) {
          OK(MPI_Win_sync(win));
        }
      }
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
  OK(MPI_Win_unlock_all(win));
}

TEST_P(Sync, CallsOutsideTheirEpoch) {
  const TestWindow win(GetParam(), sizeof(int));
  MPI_Win handle = win;
  MPI_Request request = MPI_REQUEST_NULL;
  const int me = rank_in();
  int value = 3;
  FAILS_WITH(MPI_ERR_RMA_SYNC, put(win, me, value));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_unlock(me, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_flush(me, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_flush_all(win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPIX_Win_iflush_all(win, &request));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));

  OK(MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_fence(0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_free(&handle));
  if (size_of() > 1) {
    FAILS_WITH(MPI_ERR_RMA_SYNC, put(win, next_rank(), value));
    FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_flush_local(next_rank(), win));
  }
  OK(MPI_Win_unlock(me, win));

  OK(MPI_Win_post(MPI_GROUP_EMPTY, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_post(MPI_GROUP_EMPTY, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_free(&handle));
  OK(MPI_Win_start(MPI_GROUP_EMPTY, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, put(win, me, value));
  OK(MPI_Win_complete(win));
  OK(MPI_Win_wait(win));

  OK(MPI_Win_fence(0, win));
  OK(MPI_Get(&value, 1, MPI_INT, next_rank(), win.at(next_rank()), 1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, me, 0, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_fence(MPI_MODE_NOPRECEDE, win));
  OK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
  FAILS_WITH(MPI_ERR_RMA_SYNC, put(win, next_rank(), value));
  EXPECT_EQ(value, 0);
}

}  // namespace
