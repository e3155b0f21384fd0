// The processes of other jobs as peers: which netmod reaches them, and that all its paths work.
#include <mpi-ext.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/counter.hpp"
#include "rma/windows.hpp"
#include "session/spawning.hpp"

namespace {
thread_local int epoll_waits = 0;
}

extern "C" int epoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
  ++epoll_waits;
  return epoll_pwait(epfd, events, maxevents, timeout, nullptr);
}

namespace {

using Words = std::vector<std::string>;

// Unlike OK, it suits a function that returns a value.
void ok(int code) { EXPECT_EQ(code, MPI_SUCCESS); }

std::string netmod_to(MPI_Comm comm, int rank) {
  char name[MPI_MAX_OBJECT_NAME] = "";
  int length = 0;
  ok(MPIX_Comm_get_netmod(comm, rank, name, &length));
  return name;
}

void exchange_messages(MPI_Comm all) {
  const int rank = rank_in(all), size = size_of(all);
  for (const int count : {1, 200, 5'000, 70'000}) {
    for (int distance = 1; distance < size; ++distance) {
      const int from = (rank + size - distance) % size;
      std::vector<int> sent(count), received(count), expected(count);
      std::iota(sent.begin(), sent.end(), rank);
      std::iota(expected.begin(), expected.end(), from);
      ok(MPI_Sendrecv(sent.data(), count, MPI_INT, (rank + distance) % size, 1, received.data(), count,
                      MPI_INT, from, 1, all, MPI_STATUS_IGNORE));
      EXPECT_TRUE(received == expected) << count << " from " << from;
    }
  }
  // So many that the collectives get shared memory.
  for (int round = 0; round < 40; ++round) {
    int sum = rank + round;
    ok(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, all));
    EXPECT_EQ(sum, size * (size - 1) / 2 + size * round);
  }
}

void use_a_window(MPI_Comm all) {
  const int rank = rank_in(all), size = size_of(all), next = (rank + 1) % size;
  std::vector<std::int64_t> own(5'000, rank), read(own.size() - 1);
  MPI_Win win = MPI_WIN_NULL;
  ok(MPI_Win_create(own.data(), own.size() * 8, 8, MPI_INFO_NULL, all, &win));
#ifdef __SANITIZE_THREAD__
  meet_service_thread();
  ok(MPI_Barrier(all));
#endif
  ok(MPI_Win_lock_all(0, win));
  const std::int64_t one = 1;
  for (int target = 0; target < size; ++target)
    ok(MPI_Accumulate(&one, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, win));
  ok(MPI_Get(read.data(), read.size(), MPI_INT64_T, next, 1, read.size(), MPI_INT64_T, win));
  ok(MPI_Win_unlock_all(win));
  ok(MPI_Win_free(&win));
  meet_service_thread();
  EXPECT_EQ(own[0], rank + size);
  EXPECT_EQ(std::ranges::count(read, next), std::ssize(read));
}

// Returns the ranks of this node, each of which has stored into the next one's memory.
int use_a_shared_window(MPI_Comm all) {
  MPI_Comm node = MPI_COMM_NULL;
  ok(MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
  const int rank = rank_in(node), size = size_of(node);
  int *own = nullptr, *next = nullptr, unit = 0;
  MPI_Aint bytes = 0;
  MPI_Win win = MPI_WIN_NULL;
  ok(MPI_Win_allocate_shared(sizeof *own, 1, MPI_INFO_NULL, node, &own, &win));
  ok(MPI_Win_shared_query(win, (rank + 1) % size, &bytes, &unit, &next));
  ok(MPI_Win_fence(0, win));
  *next = 100 + rank;
  ok(MPI_Win_fence(0, win));
  EXPECT_EQ(*own, 100 + (rank + size - 1) % size);
  ok(MPI_Win_free(&win));
  ok(MPI_Comm_free(&node));
  return size;
}

// Returns this rank's netmod to each of the other job's ranks, and then the size of its node.
std::string work_as_peers(MPI_Comm& inter, bool high) {
  std::string seen;
  int others = 0;
  ok(MPI_Comm_remote_size(inter, &others));
  for (int rank = 0; rank < others; ++rank) seen += netmod_to(inter, rank) + ' ';
  MPI_Comm all = MPI_COMM_NULL;
  ok(MPI_Intercomm_merge(inter, high, &all));
  exchange_messages(all);
  use_a_window(all);
  seen += std::to_string(use_a_shared_window(all));
  ok(MPI_Comm_free(&all));
  ok(MPI_Comm_disconnect(&inter));
  return seen;
}

TEST(Child, IsAPeer) {
  MPI_Comm inter = parent();
  work_as_peers(inter, true);
}

std::string with_children(int ranks, const Words& wrapper = {}, MPI_Comm parents = MPI_COMM_WORLD) {
  MPI_Comm inter = MPI_COMM_NULL;
  ok(spawn("IsAPeer", ranks, inter, MPI_ERRCODES_IGNORE, wrapper, parents));
  return work_as_peers(inter, false);
}

std::uint64_t counter(std::string_view name) {
  return (*std::ranges::find(vb::Counter::all(), name, &vb::Counter::name))->get();
}

TEST(Peers, ShareMemoryOnANode) {
  const std::uint64_t segments = counter("coll_shared_setups");
  EXPECT_EQ(with_children(2), "shm shm " + std::to_string(size_of() + 2));
  EXPECT_GT(counter("coll_shared_setups"), segments);
  EXPECT_EQ(counter("tcp_eager_bytes"), 0U);
}

// As a job would replace a rank that has died.
TEST(Peers, NeedNoHelpFromTheOtherRanks) {
  if (rank_in() == 0) {
    EXPECT_EQ(with_children(1, {}, MPI_COMM_SELF), "shm 2");
  }
}

TEST(Peers, MayHaveOtherSettings) {
  const Words other{"env", "VERBENA_COLL_SHARED_AFTER=3", "VERBENA_CHANNELS=3", "VERBENA_SHM_RING_SLOTS=2"};
  EXPECT_EQ(with_children(1, other), "shm " + std::to_string(size_of() + 1));
}

int mapped_segments() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:verbena") != std::string::npos ? 1 : 0;
  return count;
}

TEST(Child, AnswersOnce) {
  MPI_Comm inter = parent();
  ok(MPI_Barrier(inter));
  ok(MPI_Comm_disconnect(&inter));
}

TEST(Departed, LeaveNoMemoryMapped) {
  const int before = mapped_segments();
  MPI_Comm inter = MPI_COMM_NULL;
  ok(spawn("AnswersOnce", 2, inter));
  EXPECT_GT(mapped_segments(), before);
  ok(MPI_Barrier(inter));
  ok(MPI_Comm_disconnect(&inter));
  for (int tries = 0; tries < 6000 && mapped_segments() > before; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(mapped_segments(), before);
}

TEST(Child, DiesOnceDisconnected) {
  MPI_Comm inter = parent();
  ok(MPI_Comm_disconnect(&inter));
  raise(SIGKILL);
}

// The root reaps the failed job itself, or it would fail too at its exit.
TEST(Disconnected, MayDieAtOnce) {
  for (int round = 0; round < 8; ++round) {
    MPI_Comm inter = MPI_COMM_NULL;
    ok(spawn("DiesOnceDisconnected", 2, inter));
    ok(MPI_Comm_disconnect(&inter));
    EXPECT_TRUE(rank_in() != size_of() - 1 || wait(nullptr) > 0);
  }
}

int epoll_waits_in_polls(int polls) {
  const int before = epoll_waits;
  for (int found = 0; polls-- > 0;) MPI_Iprobe(0, 9, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return epoll_waits - before;
}

TEST(Peers, CostThePollsNoSystemCall) {
  with_children(1);
  EXPECT_EQ(epoll_waits_in_polls(100), 0);
}

TEST(Apart, ByTheirNetmods) {
  EXPECT_EQ(with_children(1, {"env", "VERBENA_NETMOD=ucx"}), "tcp " + std::to_string(size_of()));
  // The sockets are watched for a while after their last event, and the child's exit is one more.
  int waits = 1;
  for (int tries = 0; tries < 10 && waits != 0; ++tries) waits = epoll_waits_in_polls(5000);
  EXPECT_EQ(waits, 0);
}

TEST(Apart, OnOtherNodesWithoutAFabric) {
  const Words split{"env", "VERBENA_NETMOD=shm", "VERBENA_NODE_SPLIT=a,b"};
  EXPECT_EQ(with_children(2, split), "tcp tcp " + std::to_string(size_of()));
}

// In the lab, even ranks of either job are on one node, and odd ranks on another.
TEST(TwoNodes, UseVerbsBetweenThem) {
  const std::uint64_t before = counter("verbs_rendezvous_bytes");
  EXPECT_EQ(with_children(3, {SUPPORT "/two-nodes"}),
            rank_in() == 0 ? "shm verbs shm 3" : "verbs shm verbs 2");
  EXPECT_GT(counter("verbs_rendezvous_bytes"), before);
  EXPECT_EQ(counter("tcp_eager_bytes"), 0U);
  EXPECT_EQ(counter("rma_handler_requests"), 0U);
}

// A process of another user shares no memory, and so stands for one on another node.
Words elsewhere() { return {"unshare", "--user", "--map-user=7", "env", "VERBENA_DEVICE=rxe1"}; }

// Neither job has had a use for verbs before.
TEST(OneNodeEach, OpenVerbsForEachOther) {
  EXPECT_EQ(with_children(2, elsewhere()), "verbs verbs 2");
  EXPECT_EQ(counter("rma_handler_requests"), 0U);
}

TEST(SeparateFabrics, MakeDoWithTcp) {
  if (rank_in() == 0) {
    ASSERT_EQ(std::system(SUPPORT "/netem 'loss 100%'"), 0);
  }
  EXPECT_EQ(with_children(2, elsewhere()), "tcp tcp 2");
  if (rank_in() == 0) {
    EXPECT_EQ(std::system(SUPPORT "/netem"), 0);
  }
}

}  // namespace
