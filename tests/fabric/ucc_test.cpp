// These run with VERBENA_UCC=on. UCC reads its variables once, so each test of Fallback is a job of its own.
#include <array>
#include <numeric>
#include <optional>
#include <thread>

#include "coll/offload/ucc_library.hpp"
#include "fabric/common.hpp"

namespace {

namespace ucc = vb::coll::offload::ucc;

struct Counts {
  Tally teams{"ucc_teams"}, operations{"ucc_operations"}, declined{"ucc_declined"};
  void expect(unsigned by_ucc, unsigned by_us) const {
    EXPECT_EQ(operations(), leader ? by_ucc : 0);
    EXPECT_EQ(declined(), leader ? by_us : 0);
  }
  bool leader = is_leader();
};

// MPI_Reduce_local gives the expected result. The operands keep floating-point results exact.
template <class T>
void check_allreduce(MPI_Datatype type, MPI_Op op, int count = 5, MPI_Comm comm = MPI_COMM_WORLD) {
  const auto operand = [&](int rank) {
    std::vector<T> items(count);
    for (int i = 0; i < count; ++i) items[i] = static_cast<T>((rank * 3L + i) % 5 - 2 + rank % 2);
    return items;
  };
  std::vector<T> expected = operand(0), mine = operand(rank_in()), result(count);
  for (int rank = 1; rank < size_of(); ++rank)
    MPI_Reduce_local(operand(rank).data(), expected.data(), count, type, op);
  OK(MPI_Allreduce(mine.data(), result.data(), count, type, op, comm));
  EXPECT_TRUE(result == expected);
  OK(MPI_Allreduce(MPI_IN_PLACE, mine.data(), count, type, op, comm));
  EXPECT_TRUE(mine == expected);
}

// Runs four operations that UCC can take.
void check_each_kind(MPI_Comm comm = MPI_COMM_WORLD) {
  OK(MPI_Barrier(comm));
  check_bcast(comm, 100, size_of() - 1, true);
  check_allreduce<int>(MPI_INT, MPI_SUM, 5, comm);
}

TEST(Ucc, Reduces) {
  const Counts counts;
  for (MPI_Op op : {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR}) {
    check_allreduce<std::int8_t>(MPI_INT8_T, op);
    check_allreduce<std::uint16_t>(MPI_UINT16_T, op);
    check_allreduce<unsigned>(MPI_UNSIGNED, op);
    check_allreduce<long>(MPI_LONG, op);
  }
  for (MPI_Op op : {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}) {
    check_allreduce<float>(MPI_FLOAT, op);
    check_allreduce<double>(MPI_DOUBLE, op, 20001);
  }
  counts.expect(2 * (7 * 4 + 4 * 2), 0);
}

TEST(Ucc, Broadcasts) {
  const Counts counts;
  for (int root = 0; root < size_of(); ++root) {
    for (const int size : {0, 1, 300000}) check_bcast(MPI_COMM_WORLD, size, root, root % 2 == 1);
  }
  counts.expect(2 * size_of(), 0);
}

TEST(Ucc, ABarrierWaitsForTheLastRank) {
  OK(MPI_Barrier(MPI_COMM_WORLD));
  const Counts counts;
  const int last = size_of() - 1;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == last) {
    for (int others = 0; others < last; ++others)
      MPI_Recv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  OK(MPI_Ibarrier(MPI_COMM_WORLD, &request));
  if (rank_in() != last) {
    int done = 0;
    for (int tries = 0; tries < 100; ++tries) MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    EXPECT_EQ(done, 0);
    MPI_Send(nullptr, 0, MPI_BYTE, last, 0, MPI_COMM_WORLD);
  }
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  counts.expect(1, 0);
}

TEST(Ucc, ManyAreOutstandingAtOnce) {
  OK(MPI_Barrier(MPI_COMM_WORLD));
  const Counts counts;
  constexpr int rounds = 12;
  std::vector<std::vector<int>> sums, copies;
  std::vector<MPI_Request> requests;
  for (int round = 0; round < rounds; ++round) {
    const int count = round % 3 == 0 ? 30000 : 1 + round, root = round % size_of();
    int* sum = sums.emplace_back(count, round + rank_in()).data();
    int* copy = copies.emplace_back(count, rank_in() == root ? round : -1).data();
    OK(MPI_Iallreduce(MPI_IN_PLACE, sum, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests.emplace_back()));
    OK(MPI_Ibcast(copy, count, MPI_INT, root, MPI_COMM_WORLD, &requests.emplace_back()));
  }
  check_each_kind();
  for (; !requests.empty(); requests.pop_back()) OK(MPI_Wait(&requests.back(), MPI_STATUS_IGNORE));
  for (int round = 0; round < rounds; ++round) {
    const int total = size_of() * round + size_of() * (size_of() - 1) / 2;
    EXPECT_TRUE(sums[round] == std::vector<int>(sums[round].size(), total));
    EXPECT_TRUE(copies[round] == std::vector<int>(copies[round].size(), round));
  }
  counts.expect(2 * rounds + 4, 0);
}

TEST(Ucc, IsNotOfferedWhatItShouldNotDo) {
  const Counts counts;
  check_allreduce<long double>(MPI_LONG_DOUBLE, MPI_SUM);
  check_allreduce<int>(MPI_INT, MPI_LXOR);
  set("coll_reproducible", "on");
  check_allreduce<double>(MPI_DOUBLE, MPI_SUM);
  set("coll_reproducible", "off");
  set("coll_allreduce", "recursive_doubling");
  check_allreduce<double>(MPI_DOUBLE, MPI_SUM);
  set("coll_allreduce", "auto");
  counts.expect(0, 0);
}

TEST(Ucc, TeamsAreReusedAndBounded) {
  OK(MPI_Barrier(MPI_COMM_WORLD));
  const Counts counts;
  for (int round = 0; round < 6; ++round) check_each_kind(Duplicate().comm);
  counts.expect(6 * 4, 0);
  EXPECT_EQ(counts.teams(), counts.leader ? 1 : 0);
  const std::array<Duplicate, 4> many;
  for (const Duplicate& each : many) check_each_kind(each.comm);
  counts.expect((6 + 3) * 4, 0);
}

// Starts a barrier, a broadcast and an allreduce, and sleeps until the service thread has finished them.
void check_each_kind_asleep() {
  const Tally finished("coll_offloaded");
  const int root = size_of() - 1;
  std::vector<int> copy(1000, rank_in()), sum(1000, rank_in());
  std::array<MPI_Request, 3> requests{};
  OK(MPI_Ibarrier(MPI_COMM_WORLD, requests.data()));
  OK(MPI_Ibcast(copy.data(), 1000, MPI_INT, root, MPI_COMM_WORLD, &requests[1]));
  OK(MPI_Iallreduce(MPI_IN_PLACE, sum.data(), 1000, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[2]));
  for (int naps = 0; naps < 60000 && finished() < 3; ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(finished(), 3);
  OK(MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_TRUE(copy == std::vector<int>(1000, root));
  EXPECT_TRUE(sum == std::vector<int>(1000, root * size_of() / 2));
}

TEST(Background, UccFinishesWhileEveryRankSleeps) {
  OK(MPI_Barrier(MPI_COMM_WORLD));
  const Counts counts;
  for (int round = 0; round < 3; ++round) check_each_kind_asleep();
  counts.expect(3 * 3, 0);
}

// Rank 1 cannot reach the first collective until rank 0, which is inside it, has matched its message.
TEST(Setup, KeepsMessagesMoving) {
  const Counts counts;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 0) MPI_Irecv(nullptr, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank_in() == 1) MPI_Ssend(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  OK(MPI_Barrier(MPI_COMM_WORLD));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  counts.expect(1, 0);
}

TEST(Fallback, AllDecline) {
  setenv("UCC_TL_UCP_TUNE", ucc::no_collectives, 1);
  const Counts counts;
  check_each_kind();
  counts.expect(0, 4);
}

TEST(Fallback, OneKindIsDeclined) {
  setenv("UCC_TL_UCP_TUNE", "bcast:0", 1);
  const Counts counts;
  check_each_kind();
  counts.expect(3, 1);
}

TEST(Fallback, OneRankDeclines) {
  if (rank_in() == 1) setenv("UCC_TL_UCP_TUNE", "bcast:0", 1);
  const Counts counts;
  check_each_kind();
  counts.expect(1, 3);
}

ucc::Library& loaded_ucc() { return const_cast<ucc::Library&>(ucc::Library::get(false)); }

// For a scope, this rank's UCC accepts operations at their init and declines them at their post, as its SHARP
// component may. The software transport never does.
class DeclinedPosts {
 public:
  DeclinedPosts() {
    loaded_ucc().collective_post = [](ucc::Request* /*request*/) {
      ++count;
      return ucc::not_supported;
    };
  }
  DeclinedPosts(const DeclinedPosts&) = delete;
  DeclinedPosts& operator=(const DeclinedPosts&) = delete;
  ~DeclinedPosts() { loaded_ucc().collective_post = real_; }
  static inline int count = 0;

 private:
  decltype(ucc::Functions::collective_post) real_ = loaded_ucc().collective_post;
};

TEST(Fallback, AllDeclinePosts) {
  const Counts counts;
  OK(MPI_Barrier(MPI_COMM_WORLD));
  {
    // UCC has carried out a barrier before, but no broadcast or allreduce. Each is offered only once more.
    const DeclinedPosts declining;
    for (int round = 0; round < 2; ++round) check_each_kind();
    counts.expect(1, 8);
    EXPECT_EQ(DeclinedPosts::count, counts.leader ? 3 : 0);
    for (int size = 1; size <= 20; ++size) check_bcast(MPI_COMM_WORLD, size, 0);
    EXPECT_EQ(DeclinedPosts::count, counts.leader ? 2 + 8 : 0);
  }
  check_allreduce<long>(MPI_LONG, MPI_MAX);
  counts.expect(1 + 2, 8 + 20);
}

// The other leaders' UCC has begun to combine their data by the time that they hear of it.
TEST(Fallback, OneRankDeclinesAPost) {
  const Counts counts;
  OK(MPI_Barrier(MPI_COMM_WORLD));
  {
    std::optional<DeclinedPosts> declining;
    if (rank_in() == 1) declining.emplace();
    check_allreduce<int>(MPI_INT, MPI_SUM, 20001);
  }
  check_each_kind();
  counts.expect(1, 2 + 4);
}

TEST(Fallback, OneRankHasNoThreads) {
  set("coll_offload", "always");
  if (rank_in() == 1) loaded_ucc().threads = false;
  const Counts counts;
  OK(MPI_Barrier(MPI_COMM_WORLD));
  check_each_kind_asleep();
  counts.expect(1, 0);
}

void expect_no_ucc() {
  const Counts counts;
  check_each_kind();
  counts.expect(0, 0);
  EXPECT_EQ(counts.teams(), 0);
}

TEST(Fallback, OneRankLacksIt) {
  if (rank_in() == 1) set("ucc_library", "libucc-absent.so");
  expect_no_ucc();
}

TEST(Fallback, OneRankHasNoTransport) {
  if (rank_in() == 1) setenv("UCX_TLS", "absent", 1);
  expect_no_ucc();
}

TEST(Fallback, AutoWantsASwitch) {
  set("ucc", "auto");
  // Neither form alone makes enough calls.
  for (int round = 0; round < 550; ++round) {
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Ibarrier(MPI_COMM_WORLD, &request));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }
  expect_no_ucc();
  // The argument matters only if the barriers have not loaded UCC already.
  EXPECT_EQ(is_leader() ? ucc::Library::get(false).problem : "it was built without SHARP",
            "it was built without SHARP");
}

}  // namespace
