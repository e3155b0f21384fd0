// Floods. The suites Flood and Exhaustion want VERBENA_UNEXPECTED_LIMIT=1M and the default, in that order.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/probe.hpp"
#include "pt2pt/common.hpp"

namespace {

using Requests = std::vector<MPI_Request>;
constexpr std::size_t mebibyte = 1 << 20;

int wait_all(Requests& requests) {
  return MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
}

// Since the last call.
std::uint64_t peak_unexpected_bytes() {
  const auto& levels = vb::Level::all();
  return (*std::ranges::find(levels, "unexpected_queue_bytes", &vb::Level::name))->take_peak();
}

// The limit, and what a sender can have in flight before it sees its throttle.
std::size_t allowed_bytes() { return mebibyte + 3 * mebibyte * (size_of() - 1); }

// Returns once every send to this rank that any other started earlier has reached it.
void await_senders() {
  constexpr int last_tag = 99;
  Requests requests(2 * static_cast<std::size_t>(size_of()));
  for (std::size_t peer = 0; peer < requests.size() / 2; ++peer) {
    OK(MPI_Irecv(nullptr, 0, MPI_BYTE, peer, last_tag, WORLD, &requests[2 * peer]));
    OK(MPI_Isend(nullptr, 0, MPI_BYTE, peer, last_tag, WORLD, &requests[2 * peer + 1]));
  }
  OK(wait_all(requests));
}

void start_flood(const Data& out, Requests& requests, int dest) {
  for (MPI_Request& request : requests)
    OK(MPI_Isend(out.data(), out.size(), MPI_BYTE, dest, 0, WORLD, &request));
}

void receive_flood(const Data& expected, std::size_t count, int source) {
  for (std::size_t i = 0; i < count; ++i) {
    Data in(expected.size());
    OK(MPI_Recv(in.data(), in.size(), MPI_BYTE, source, 0, WORLD, MPI_STATUS_IGNORE));
    ASSERT_TRUE(in == expected) << "message " << i;
  }
}

// Long sends are queued before the throttle comes, short ones never wait, and each rank's throttle has its
// own flood ahead of it.
TEST(Flood, PayloadsStayWithTheSender) {
  for (const auto& [size, count] : {std::pair{200'000, 60}, {4000, 2500}}) {
    const Data out = pattern(size, 1);
    Requests requests(count);
    peak_unexpected_bytes();
    start_flood(out, requests, right());
    OK(MPI_Barrier(WORLD));
    await_senders();
    EXPECT_LT(peak_unexpected_bytes(), allowed_bytes()) << size;
    receive_flood(out, count, left());
    OK(wait_all(requests));
    OK(MPI_Barrier(WORLD));
  }
}

// Rank 0 takes the messages as fast as they come, so that no send of rank 1 finds a full queue.
TEST(Flood, ASenderThatNeverWaitsIsThrottled) {
  const Data out = pattern(8000, 2);
  Requests requests(1200);
  peak_unexpected_bytes();
  if (rank_in() == 1) {
    for (MPI_Request& request : requests) {
      OK(MPI_Isend(out.data(), out.size(), MPI_BYTE, 0, 0, WORLD, &request));
      usleep(50);
    }
  }
  await_senders();
  EXPECT_LT(peak_unexpected_bytes(), allowed_bytes());
  if (rank_in() == 0) receive_flood(out, requests.size(), 1);
  if (rank_in() == 1) OK(wait_all(requests));
}

TEST(Flood, CollectivesAreThrottledToo) {
  const Data out = pattern(8000, 3);
  Requests requests(1200);
  Data in(requests.size() * out.size());
  const auto start = [&] {
    for (std::size_t i = 0; i < requests.size(); ++i) {
      OK(MPI_Iscatter(in.data(), out.size(), MPI_BYTE, rank_in() == 1 ? MPI_IN_PLACE : &in[i * out.size()],
                      out.size(), MPI_BYTE, 1, WORLD, &requests[i]));
    }
  };
  peak_unexpected_bytes();
  if (rank_in() == 1) {
    for (int rank = 0; rank < size_of(); ++rank) std::ranges::copy(out, &in[rank * out.size()]);
    start();
  }
  await_senders();
  EXPECT_LT(peak_unexpected_bytes(), allowed_bytes());
  if (rank_in() != 1) start();
  OK(wait_all(requests));
  if (rank_in() != 1) EXPECT_TRUE(std::equal(out.rbegin(), out.rend(), in.rbegin()));
}

TEST(Flood, TheLibrarysMessagesDoNotWaitForTheApplications) {
  int cell = 0, value = 7 + rank_in();
  MPI_Win win;
  MPI_Group all;
  MPI_Comm copy;
  const Tally throttled("throttled_senders");  // A neighbour may leave the next call first, and flood.
  OK(MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &win));
  OK(MPI_Comm_group(WORLD, &all));
  const Data out = pattern(4000, 4);
  Requests requests(600);
  start_flood(out, requests, right());
  await_senders();
  EXPECT_GE(throttled(), 1U);
  const Tally waited("rendezvous_messages");
  OK(MPI_Win_post(all, 0, win));
  OK(MPI_Win_start(all, 0, win));
  OK(MPI_Put(&value, 1, MPI_INT, right(), 0, 1, MPI_INT, win));
  OK(MPI_Win_complete(win));
  OK(MPI_Win_wait(win));
  OK(MPI_Comm_dup(WORLD, &copy));
  OK(MPI_Bcast(&value, 1, MPI_INT, 0, copy));
  EXPECT_EQ(waited(), 0U);
  EXPECT_EQ(cell, 7 + left());
  receive_flood(out, requests.size(), left());
  OK(wait_all(requests));
  OK(MPI_Comm_free(&copy));
  OK(MPI_Group_free(&all));
  OK(MPI_Win_free(&win));
}

// Rank 1 stays outside MPI until rank 0, whose queue to it is full, has returned from MPI_Win_post.
TEST(Flood, PostingAWindowIsLocal) {
  sigset_t wake;
  sigemptyset(&wake);
  sigaddset(&wake, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &wake, nullptr);
  int sleeper = getpid();
  MPI_Win win;
  MPI_Group all, other;
  const int partner = rank_in() == 0 ? 1 : 0;
  OK(MPI_Win_create(nullptr, 0, 1, MPI_INFO_NULL, WORLD, &win));
  OK(MPI_Comm_group(WORLD, &all));
  OK(MPI_Group_incl(all, 1, &partner, &other));
  OK(MPI_Bcast(&sleeper, 1, MPI_INT, 1, WORLD));
  const Data out = pattern(4000, 5);
  Requests requests(3000);
  if (rank_in() == 0) {
    start_flood(out, requests, 1);
    OK(MPI_Win_post(other, 0, win));
    kill(sleeper, SIGUSR1);
    OK(MPI_Win_wait(win));
    OK(wait_all(requests));
  } else if (rank_in() == 1) {
    sigwaitinfo(&wake, nullptr);
    OK(MPI_Win_start(other, 0, win));
    OK(MPI_Win_complete(win));
    receive_flood(out, requests.size(), 0);
  }
  OK(MPI_Group_free(&other));
  OK(MPI_Group_free(&all));
  OK(MPI_Win_free(&win));
}

// The first is the address space, the second what is resident.
std::pair<std::size_t, std::size_t> memory_in_use() {
  std::size_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return {mapped * getpagesize(), resident * getpagesize()};
}

TEST(Exhaustion, EveryMessageArrivesUnderALimitOnTheAddressSpace) {
  for (const std::size_t room : {48 * mebibyte, std::size_t{0}}) {
    for (const auto& [size, count] : {std::pair{200'000, 400}, {4000, 20'000}}) {
      const Data out = pattern(size, 6);
      Data in(size);
      Requests requests(count);
      await_senders();
      rlimit before{};
      getrlimit(RLIMIT_AS, &before);
      const rlimit capped{memory_in_use().first + room, before.rlim_max};
      if (rank_in() == 0) ASSERT_EQ(setrlimit(RLIMIT_AS, &capped), 0);
      if (rank_in() == 1) start_flood(out, requests, 0);
      await_senders();
      for (int i = 0; i < count && rank_in() == 0; ++i) {
        OK(MPI_Recv(in.data(), size, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE));
        ASSERT_TRUE(in == out);
      }
      if (rank_in() == 1) OK(wait_all(requests));
      setrlimit(RLIMIT_AS, &before);
    }
  }
}

// The limit stays for MPI_Finalize, which then has no room for a thread's usual stack.
TEST(Exhaustion, TheJobEndsUnderALimitOnTheAddressSpace) {
  const rlimit capped{memory_in_use().first + mebibyte, RLIM_INFINITY};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &capped), 0);
}

TEST(Bursts, TheirMemoryIsReturned) {
  Requests requests(400'000);
  std::vector<std::unique_ptr<int>> pins;  // These keep the heap from shrinking at its top.
  const std::size_t before = memory_in_use().second;
  const auto expect_returned = [&](const char* what) {
    EXPECT_LT(memory_in_use().second, before + 24 * mebibyte) << what;
  };
  for (std::size_t i = 0; i < requests.size(); ++i)
    OK(MPI_Irecv(nullptr, 0, MPI_BYTE, 0, static_cast<int>(i), MPI_COMM_SELF, &requests[i]));
  pins.push_back(std::make_unique<int>());
  EXPECT_GT(memory_in_use().second, before + 64 * mebibyte);
  for (std::size_t i = requests.size(); i-- > 0;) OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, i, MPI_COMM_SELF));
  OK(wait_all(requests));
  expect_returned("receives");

  for (std::size_t i = 0; i < requests.size(); ++i) OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, i, MPI_COMM_SELF));
  pins.push_back(std::make_unique<int>());
  for (std::size_t i = 0; i < requests.size(); ++i)
    OK(MPI_Recv(nullptr, 0, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_SELF, MPI_STATUS_IGNORE));
  expect_returned("unexpected messages");

  requests.resize(100'000);
  for (MPI_Request& request : requests) OK(MPI_Ibarrier(WORLD, &request));
  pins.push_back(std::make_unique<int>());
  OK(wait_all(requests));
  expect_returned("collectives");

  requests.resize(400'000);
  for (MPI_Request& request : requests)
    OK(MPI_Isendrecv(nullptr, 0, MPI_BYTE, 0, 0, nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request));
  pins.push_back(std::make_unique<int>());
  OK(wait_all(requests));
  expect_returned("exchanges");
}

// A search for each of these would take over 10^11 steps in all.
TEST(Bursts, DisconnectsAttributesAndKeysTakeNoSearch) {
  Requests unrelated(400'000);
  for (MPI_Request& request : unrelated) OK(MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request));
  std::vector<MPI_Comm> comms(200'000);
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(MPI_COMM_SELF, &comm));
  for (MPI_Comm& comm : comms) OK(MPI_Comm_disconnect(&comm));
  for (MPI_Request& request : unrelated) OK(MPI_Cancel(&request));
  OK(wait_all(unrelated));

  std::vector<int> keys(400'000);
  MPI_Info info = MPI_INFO_NULL;
  OK(MPI_Info_create(&info));
  for (int& key : keys) {
    OK(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, nullptr));
    OK(MPI_Comm_set_attr(MPI_COMM_SELF, key, &key));
    OK(MPI_Info_set(info, std::to_string(key).c_str(), "value"));
  }
  std::array<char, MPI_MAX_INFO_KEY> oldest{};
  for (int& key : keys) {
    OK(MPI_Info_get_nthkey(info, 0, oldest.data()));
    ASSERT_EQ(oldest.data(), std::to_string(key));
    OK(MPI_Info_delete(info, oldest.data()));
    OK(MPI_Comm_delete_attr(MPI_COMM_SELF, key));
    OK(MPI_Comm_free_keyval(&key));
  }
  OK(MPI_Info_free(&info));
}

// A search for each cancelled send would take 10^11 steps.
TEST(Bursts, SendsAreCancelledNewestFirst) {
  Requests requests(400'000);
  for (MPI_Request& request : requests) OK(MPI_Issend(nullptr, 0, MPI_BYTE, right(), 0, WORLD, &request));
  await_senders();
  for (std::size_t i = requests.size(); i-- > 0;) OK(MPI_Cancel(&requests[i]));
  std::vector<MPI_Status> statuses(requests.size());
  OK(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data()));
  EXPECT_TRUE(std::ranges::all_of(statuses, was_cancelled));
}

TEST(Transfer, AProbedMessageCannotBeCancelled) {
  const int out[2] = {1, 2};
  int in = 0;
  MPI_Request requests[2];
  MPI_Status status;
  MPI_Message message;
  for (int i = 0; i < 2; ++i) OK(MPI_Issend(&out[i], 1, MPI_INT, 0, i, MPI_COMM_SELF, &requests[i]));
  OK(MPI_Cancel(&requests[0]));
  OK(MPI_Wait(&requests[0], &status));
  EXPECT_TRUE(was_cancelled(status));
  OK(MPI_Mprobe(0, 1, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE));
  OK(MPI_Cancel(&requests[1]));
  OK(MPI_Test(&requests[1], &in, &status));
  EXPECT_EQ(in, 0);
  OK(MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE));
  OK(MPI_Wait(&requests[1], &status));
  EXPECT_FALSE(was_cancelled(status));
  EXPECT_EQ(in, 2);
}

}  // namespace
