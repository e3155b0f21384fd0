// Progress, ordering, lifetimes and rounding, and inputs that have broken other libraries.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "coll/model.hpp"

namespace {

int sum_of_ranks() { return size_of() * (size_of() - 1) / 2; }

TEST(Semantics, NobodyLeavesABarrierBeforeAllHaveEntered) {
  const Shared shared;
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  for (const char* algorithm : {"auto", "dissemination"}) {
    const Override force("coll_barrier", algorithm);
    for (const int late : {0, size_of() / 2, size_of() - 1}) {
      if (rank_in() == late) std::this_thread::sleep_for(std::chrono::milliseconds(3));
      std::int64_t entered = now();
      OK(MPI_Barrier(shared.comm));
      const std::int64_t left = now();
      OK(MPI_Bcast(&entered, 1, MPI_INT64_T, late, MPI_COMM_WORLD));
      EXPECT_LE(entered, left);
    }
  }
}

// A root that has finished the reduction runs ahead, until it has used every slot of its shared memory.
TEST(Semantics, ALongAllreduceIsNotOvertakenByABroadcast) {
  const Shared shared;
  std::vector<int> values(200'003), flood(600'000, -1);
  for (int round = 0; round < 12; ++round) {
    const int count = static_cast<int>(values.size()) - 9001 * round;
    std::iota(values.begin(), values.end(), rank_in());
    OK(MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT, MPI_SUM, shared.comm));
    OK(MPI_Bcast(flood.data(), static_cast<int>(flood.size()), MPI_INT, round % size_of(), shared.comm));
    const int ranks = size_of(), sum = sum_of_ranks();
    int right = 0;
    for (const int* value = values.data(); right < count && value[right] == ranks * right + sum;) ++right;
    EXPECT_EQ(right, count) << "round " << round;
  }
}

TEST(Semantics, ANonblockingCollectiveAdvancesInsideOtherCalls) {
  Owned other;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &other.comm));
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Ibarrier(other.comm, &request));
  if (rank_in() != 0) {
    OK(MPI_Recv(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
  }
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  for (int to = 1; rank_in() == 0 && to < size_of(); ++to)
    OK(MPI_Send(nullptr, 0, MPI_INT, to, 0, MPI_COMM_WORLD));
}

TEST(Semantics, ManyAreOutstandingAmongOtherCallsAndEndInAnyOrder) {
  const Shared shared;
  constexpr int many = 200;
  std::vector<int> values(many);
  std::vector<MPI_Request> requests(many);
  for (int i = 0; i < many; ++i) {
    values[i] = i + rank_in();
    OK(i % 2 == 0 ? MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, shared.comm, &requests[i])
                  : MPI_Ibcast(&values[i], 1, MPI_INT, i % size_of(), shared.comm, &requests[i]));
    if (i % 50 != 49) continue;
    int token = rank_in();
    OK(MPI_Sendrecv_replace(&token, 1, MPI_INT, (rank_in() + 1) % size_of(), 0, MPI_ANY_SOURCE, MPI_ANY_TAG,
                            shared.comm, MPI_STATUS_IGNORE));
    OK(MPI_Allreduce(MPI_IN_PLACE, &token, 1, MPI_INT, MPI_SUM, shared.comm));
    EXPECT_EQ(token, sum_of_ranks());
  }
  std::shuffle(requests.begin(), requests.end(), std::mt19937(rank_in()));
  for (MPI_Request& request : requests) OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  for (int i = 0; i < many; ++i)
    EXPECT_EQ(values[i], i % 2 == 0 ? i * size_of() + sum_of_ranks() : i + i % size_of());
}

TEST(Semantics, PersistentOnesStartInAnyOrder) {
  std::array<int, 5> values{};
  std::array<MPI_Request, 5> requests{};
  for (int i = 0; i < 5; ++i)
    OK(MPI_Allreduce_init(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                          &requests[i]));
  std::mt19937 random(rank_in());
  for (int round = 0; round < 3; ++round) {
    std::iota(values.begin(), values.end(), round);
    std::shuffle(requests.begin(), requests.end(), random);
    OK(MPI_Startall(5, requests.data()));
    OK(MPI_Waitall(5, requests.data(), MPI_STATUSES_IGNORE));
    for (int i = 0; i < 5; ++i) EXPECT_EQ(values[i], (round + i) * size_of());
  }
  for (MPI_Request& request : requests) OK(MPI_Request_free(&request));
}

TEST(Semantics, ARequestKeepsItsHandlesAndArrays) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  OK(MPI_Type_create_resized(MPI_INT, 0, 8, &type));
  OK(MPI_Type_commit(&type));
  const auto add = [](void* in, void* inout, MPI_Count* length, MPI_Datatype* /*type*/) {
    for (MPI_Count i = 0; i < 2 * *length; i += 2) static_cast<int*>(inout)[i] += static_cast<int*>(in)[i];
  };
  OK(MPI_Op_create_c(add, 1, &op));
  std::vector<int> counts(size_of(), 1), mine(2 * counts.size(), rank_in());
  int result = -1;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Reduce_scatter_init(mine.data(), &result, counts.data(), type, op, comm, MPI_INFO_NULL, &request));
  counts.assign(counts.size(), -1);
  OK(MPI_Op_free(&op));
  OK(MPI_Type_free(&type));
  OK(MPI_Comm_free(&comm));
  OK(MPI_Start(&request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  OK(MPI_Request_free(&request));
  EXPECT_EQ(result, sum_of_ranks());
}

// The numbers have all magnitudes, so that any change in the order of additions shows.
double awkward(int rank, int index) {
  return std::ldexp(std::sin(rank * 1000.0 + index), (rank * 7 + index) % 40);
}

std::vector<double> awkward_sum(MPI_Comm comm, int count, bool blocking = true) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = awkward(rank_in(comm), i);
  MPI_Request request = MPI_REQUEST_NULL;
  blocking ? MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_DOUBLE, MPI_SUM, comm)
           : MPI_Iallreduce(MPI_IN_PLACE, values.data(), count, MPI_DOUBLE, MPI_SUM, comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  values.resize(100);
  return values;
}

TEST(Semantics, AllreduceGivesTheSameBitsOnAllRanksInAllFormsAndSizes) {
  const Shared shared;
  std::vector<double> first = awkward_sum(shared.comm, 100);
  OK(MPI_Bcast(first.data(), 100, MPI_DOUBLE, 0, MPI_COMM_WORLD));
  for (const int count : {100, 10'000}) {
    for (const bool blocking : {true, false}) EXPECT_EQ(awkward_sum(shared.comm, count, blocking), first);
  }
}

TEST(Semantics, ScansGiveTheSameBitsByEitherAlgorithm) {
  const Shared shared;
  for (const auto call : {MPI_Scan, MPI_Exscan}) {
    const auto by = [&](const char* algorithm) {
      const Override force("coll_scan", algorithm);
      std::vector<double> values(5000);
      for (int i = 0; i < 5000; ++i) values[i] = awkward(rank_in(shared.comm), i);
      call(MPI_IN_PLACE, values.data(), 5000, MPI_DOUBLE, MPI_SUM, shared.comm);
      return values;
    };
    EXPECT_EQ(by("shm"), by("recursive_doubling"));
  }
}

TEST(Semantics, ReproducibleBitsAreThoseOfTheDocumentedTreeWhateverThePlacementAndAlgorithm) {
  std::vector<double> expected(100);
  for (int i = 0; i < 100; ++i) {
    std::vector<double> level;
    const int pairs = size_of() - static_cast<int>(std::bit_floor(static_cast<unsigned>(size_of())));
    for (int rank = 0; rank < size_of(); ++rank) {
      rank < 2 * pairs&& rank % 2 == 1 ? void(level.back() += awkward(rank, i))
                                       : level.push_back(awkward(rank, i));
    }
    for (std::size_t step = 1; step < level.size(); step *= 2) {
      for (std::size_t at = 0; at < level.size(); at += 2 * step) level[at] += level[at + step];
    }
    expected[i] = level[0];
  }
  const Override reproducible("coll_reproducible", "on");
  const Shared shared;
  Owned shuffled;
  OK(MPI_Comm_split(MPI_COMM_WORLD, 0, rank_in() * 7 % 5, &shuffled.comm));
  for (const char* algorithm :
       {"auto", "shm", "linear", "recursive_doubling", "recursive_multiplying", "rabenseifner", "ring"}) {
    const Override force("coll_allreduce", algorithm);
    for (MPI_Comm comm : {shared.comm, shuffled.comm})
      EXPECT_EQ(awkward_sum(comm, 100), expected) << algorithm;
  }
}

TEST(Semantics, SharedMemoryComesOnlyToBusyCommunicatorsAndIsBounded) {
  Owned node;
  OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node.comm));
  const Tally setups("coll_shared_setups");
  for (int i = 0; i < 32; ++i) OK(MPI_Barrier(node.comm));
  EXPECT_EQ(setups(), 0);
  // The root laps the ring of slots many times.
  for (int i = 0; i < 1000; ++i) {
    int value = rank_in(node.comm) == 0 ? i : -1;
    OK(MPI_Bcast(&value, 1, MPI_INT, 0, node.comm));
    ASSERT_EQ(value, i);
  }
  const bool shares = size_of(node.comm) > 1;
  EXPECT_EQ(setups(), shares ? 1 : 0);

  const std::vector<Shared> many(140);
  for (const Shared& one : many) collectives()[1].check({one.comm});
  EXPECT_LE(setups(), 128);
}

TEST(EdgeCases, RanksDescribeABroadcastWithDifferentCountsAndTypes) {
  constexpr int items = 360'000;
  const int root = 1 % size_of(), kind = rank_in() % 3;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(kind == 2 ? MPI_Type_vector(items / 3, 3, 5, MPI_LONG, &type)
               : MPI_Type_contiguous(kind == 0 ? 9 : 1, MPI_LONG, &type));
  OK(MPI_Type_commit(&type));
  std::vector<long> expected(kind == 2 ? items / 3 * 5 : items, -1);
  for (long i = 0; i < items; ++i) expected[kind == 2 ? i / 3 * 5 + i % 3 : i] = 2 * i;
  const Shared shared;
  for (const char* algorithm : {"auto", "binomial", "scatter_allgather"}) {
    const Override force("coll_bcast", algorithm);
    std::vector<long> data = rank_in() == root ? expected : std::vector<long>(expected.size(), -1);
    OK(MPI_Bcast(data.data(), kind == 2 ? 1 : kind == 0 ? items / 9 : items, type, root, shared.comm));
    EXPECT_TRUE(data == expected) << algorithm;
  }
  OK(MPI_Type_free(&type));
}

TEST(EdgeCases, AlltoallwWorksFromBottomAndIgnoresWhereEmptyBlocksLie) {
  const int ranks = size_of();
  std::vector<int> out(ranks, rank_in()), in(ranks, -1);
  std::vector<MPI_Count> counts(ranks);
  std::vector<MPI_Aint> from(ranks, INT64_MIN), to(ranks, INT64_MAX);
  const std::vector<MPI_Datatype> types(ranks, MPI_INT);
  for (int peer = rank_in() % 2; peer < ranks; peer += 2) {
    counts[peer] = 1;
    OK(MPI_Get_address(&out[peer], &from[peer]));
    OK(MPI_Get_address(&in[peer], &to[peer]));
  }
  OK(MPI_Alltoallw_c(MPI_BOTTOM, counts.data(), from.data(), types.data(), MPI_BOTTOM, counts.data(),
                     to.data(), types.data(), MPI_COMM_WORLD));
  for (int peer = 0; peer < ranks; ++peer) EXPECT_EQ(in[peer], counts[peer] == 1 ? peer : -1);
}

TEST(EdgeCases, AUsersOperationSeesItsOwnLayoutWithNegativeExtent) {
  MPI_Datatype backwards = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;
  OK(MPI_Type_create_resized(MPI_INT, 0, -8, &backwards));
  OK(MPI_Type_commit(&backwards));
  const auto add = [](void* in, void* inout, int* length, MPI_Datatype* /*type*/) {
    for (int i = 0; i > -2 * *length; i -= 2) static_cast<int*>(inout)[i] += static_cast<int*>(in)[i];
  };
  OK(MPI_Op_create(add, 0, &op));
  std::vector<int> cells(39'999, rank_in());
  OK(MPI_Allreduce(MPI_IN_PLACE, &cells.back(), 20'000, backwards, op, MPI_COMM_WORLD));
  for (int i = 0; i < 39'999; i += 1001) EXPECT_EQ(cells[i], i % 2 == 0 ? sum_of_ranks() : rank_in());
  OK(MPI_Op_free(&op));
  OK(MPI_Type_free(&backwards));
}

TEST(Errors, BadArgumentsGetTheirClassAndLeaveTheCommunicatorUsable) {
  MPI_Comm comm = MPI_COMM_WORLD;
  std::vector<int> a(size_of()), b(size_of()), negative(size_of(), -1);
  FAILS_WITH(MPI_ERR_ROOT, MPI_Bcast(a.data(), 1, MPI_INT, size_of(), comm));
  FAILS_WITH(MPI_ERR_ROOT, MPI_Reduce(a.data(), b.data(), 1, MPI_INT, MPI_SUM, MPI_ROOT, comm));
  FAILS_WITH(MPI_ERR_OP, MPI_Allreduce(a.data(), b.data(), 1, MPI_FLOAT, MPI_BAND, comm));
  FAILS_WITH(MPI_ERR_OP, MPI_Allreduce(a.data(), b.data(), 1, MPI_INT, MPI_REPLACE, comm));
  FAILS_WITH(MPI_ERR_OP, MPI_Scan(a.data(), b.data(), 1, MPI_INT, MPI_OP_NULL, comm));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Bcast(a.data(), 1, MPI_DATATYPE_NULL, 0, comm));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Bcast(a.data(), -1, MPI_INT, 0, comm));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Reduce_scatter(a.data(), b.data(), negative.data(), MPI_INT, MPI_SUM, comm));
  FAILS_WITH(MPI_ERR_COUNT,
             MPI_Allgatherv(a.data(), 1, MPI_INT, b.data(), negative.data(), a.data(), MPI_INT, comm));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Alltoall_c(a.data(), INT64_MAX, MPI_INT, b.data(), INT64_MAX, MPI_INT, comm));
  FAILS_WITH(MPI_ERR_ARG, MPI_Allgatherv(a.data(), 1, MPI_INT, b.data(), nullptr, a.data(), MPI_INT, comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Exscan(a.data(), a.data(), 1, MPI_INT, MPI_SUM, comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Allreduce(a.data(), a.data(), 1, MPI_INT, MPI_SUM, comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Allreduce(a.data(), MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Alltoall(nullptr, 1, MPI_INT, b.data(), 1, MPI_INT, comm));
  FAILS_WITH(MPI_ERR_TOPOLOGY, MPI_Neighbor_alltoall(a.data(), 1, MPI_INT, b.data(), 1, MPI_INT, comm));
  // Only the root sees this mistake, and tries again.
  if (rank_in() == 0) {
    FAILS_WITH(MPI_ERR_BUFFER, MPI_Gather(a.data(), 1, MPI_INT, nullptr, 1, MPI_INT, 0, comm));
  }
  OK(MPI_Gather(negative.data(), 1, MPI_INT, b.data(), 1, MPI_INT, 0, comm));
  EXPECT_EQ(b.back(), rank_in() == 0 ? -1 : 0);
}

TEST(Errors, ASizeThatDiffersIsReportedAndNothingIsWrittenPastTheBuffer) {
  const Shared shared;
  const bool odd_one = rank_in() > 0 && rank_in() == size_of() - 1;
  for (const char* algorithm : {"auto", "binomial"}) {
    const Override force("coll_bcast", algorithm);
    for (const int count : {1, 3}) {
      std::array<int, 4> data{};
      data.fill(rank_in());
      const int code = MPI_Bcast(data.data(), odd_one ? count : 2, MPI_INT, 0, shared.comm);
      FAILS_WITH(odd_one ? MPI_ERR_TRUNCATE : MPI_SUCCESS, code);
      EXPECT_EQ(data[odd_one ? count : 2], rank_in());
    }
  }
}

// Only a rank that gets its data from the root itself can see that by its size.
TEST(Errors, NoRankSucceedsWithDataThatTheRootDidNotSend) {
  Owned fresh;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &fresh.comm));
  const int count = rank_in() == 0 ? 1 : 2, expected = rank_in() == 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE;
  std::vector<int> all(2 * static_cast<std::size_t>(size_of())), own(2);
  for (const char* algorithm : {"auto", "binomial", "hierarchical"}) {
    const Override bcast("coll_bcast", algorithm), scatter("coll_scatter", algorithm);
    FAILS_WITH(expected, MPI_Bcast(own.data(), count, MPI_INT, 0, fresh.comm));
    FAILS_WITH(expected, MPI_Scatter(all.data(), count, MPI_INT, own.data(), count, MPI_INT, 0, fresh.comm));
  }
}

// The odd rank's rounds take other slots than the rest's, so no later call could be trusted.
TEST(Errors, ASizeFarOffEndsTheUseOfSharedMemoryWithErrorsAndNoHang) {
  for (const auto& [usual, odd] : {std::pair{3, 7000}, {7000, 3}, {6000, 7000}}) {
    Owned node;
    const Override at_once("coll_shared_after", "0");
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node.comm));
    OK(MPI_Barrier(node.comm));
    if (size_of(node.comm) == 1) continue;
    const bool is_odd = rank_in(node.comm) == size_of(node.comm) - 1;
    std::vector<int> data(7001, rank_in(node.comm));
    const int code = MPI_Bcast(data.data(), is_odd ? odd : usual, MPI_INT, 0, node.comm);
    EXPECT_TRUE(!is_odd || class_of(code) == MPI_ERR_TRUNCATE);
    EXPECT_EQ(data[is_odd ? odd : usual], rank_in(node.comm));
    int sum = 1;
    FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, node.comm));
  }
}

// One rank's part is long, and the other end takes it for short, or the reverse.
TEST(Errors, APartThatDiffersIsReportedWhicheverWayItTakes) {
  const Override gatherv("coll_gatherv", "hierarchical"), scatterv("coll_scatterv", "hierarchical");
  for (const auto& [at_root, at_last] : {std::pair{2, 900}, {900, 2}, {2, 3}}) {
    const int last = size_of() - 1, own = rank_in() == last ? at_last : 2;
    std::vector<int> counts(size_of(), 2), starts(size_of()), all(2 * last + 901), mine(901);
    for (int rank = 0; rank <= last; ++rank) starts[rank] = 2 * rank;
    counts[last] = at_root;
    FAILS_WITH(rank_in() == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
               MPI_Gatherv(mine.data(), own, MPI_INT, all.data(), counts.data(), starts.data(), MPI_INT, 0,
                           MPI_COMM_WORLD));
    FAILS_WITH(rank_in() == last ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
               MPI_Scatterv(all.data(), counts.data(), starts.data(), MPI_INT, mine.data(), own, MPI_INT, 0,
                            MPI_COMM_WORLD));
  }
}

TEST(Errors, TheQuickPathLeavesBadArgumentsToTheChecks) {
  const Shared shared;
  std::vector<int> data(2 * static_cast<std::size_t>(size_of()));
  int* const other = &data[size_of()];
  for (const int count : {0, 1}) {
    FAILS_WITH(MPI_ERR_ROOT, MPI_Bcast(other, count, MPI_INT, size_of(), shared.comm));
    FAILS_WITH(MPI_ERR_ROOT, MPI_Reduce(data.data(), other, count, MPI_INT, MPI_SUM, -1, shared.comm));
    FAILS_WITH(MPI_ERR_OP, MPI_Allreduce(data.data(), other, count, MPI_FLOAT, MPI_BAND, shared.comm));
    FAILS_WITH(MPI_ERR_OP, MPI_Scan(data.data(), other, count, MPI_INT, MPI_REPLACE, shared.comm));
  }
  FAILS_WITH(MPI_ERR_COUNT, MPI_Bcast(other, -1, MPI_INT, 0, shared.comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Bcast(nullptr, 1, MPI_INT, 0, shared.comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Allreduce(other, other, 1, MPI_INT, MPI_SUM, shared.comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Alltoall(other, 1, MPI_INT, other, 1, MPI_INT, shared.comm));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Allgather(other + rank_in(), 1, MPI_INT, other, 1, MPI_INT, shared.comm));
  OK(MPI_Allreduce(nullptr, nullptr, 0, MPI_INT, MPI_SUM, shared.comm));
  collectives()[1].check({shared.comm});
}

TEST(Errors, ARankThatWaitsForDataFromOneThatHasNoneReportsIt) {
  Owned node;
  {
    const Override at_once("coll_shared_after", "0");
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node.comm));
    OK(MPI_Barrier(node.comm));
  }
  const bool has_data = rank_in(node.comm) == 1;
  int value = 0;
  FAILS_WITH(has_data ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
             MPI_Bcast(&value, has_data ? 1 : 0, MPI_INT, 0, node.comm));
  // Ranks may be any number of empty calls apart.
  for (int i = 0; i < 1000; ++i) OK(MPI_Allreduce(MPI_IN_PLACE, &value, 0, MPI_INT, MPI_SUM, node.comm));
  value = 1;
  OK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, node.comm));
  EXPECT_EQ(value, size_of(node.comm));
}

using Received = std::map<int, std::vector<long>>;
int keep(int source, MPI_Count count, void** recvbuf, void* state) {
  auto& place = (*static_cast<Received*>(state))[source];
  place.resize(count);
  *recvbuf = place.data();
  return MPI_SUCCESS;
}

TEST(Sparse, ReceiversLearnTheirSendersAndSizesInOverlappingExchanges) {
  constexpr int rounds = 4;
  const auto talks = [](int round, int from, int to) {
    return round > 0 && (from * 5 + to * 3 + round) % 4 == 0;
  };
  const auto message = [](int round, int from, int to) {
    return std::vector<long>(to == 0 && round == 1 ? 20'000 : (from + to) % 3,
                             round * 10'000L + from * 100L + to);
  };
  std::array<std::vector<long>, rounds> data;
  std::array<Received, rounds> received, expected;
  std::array<MPI_Request, rounds> requests{};
  for (int round = 0; round < rounds; ++round) {
    std::vector<int> destinations{MPI_PROC_NULL};
    std::vector<MPI_Count> counts{0};
    std::vector<MPI_Aint> displs{0};
    for (int peer = 0; peer < size_of(); ++peer) {
      if (talks(round, peer, rank_in())) expected[round][peer] = message(round, peer, rank_in());
      if (!talks(round, rank_in(), peer)) continue;
      const std::vector<long> items = message(round, rank_in(), peer);
      destinations.push_back(peer);
      counts.push_back(std::ssize(items));
      displs.push_back(std::ssize(data[round]));
      data[round].insert(data[round].end(), items.begin(), items.end());
    }
    const auto outdegree = static_cast<int>(destinations.size());
    requests[round] = MPI_REQUEST_NULL;
    OK(round == 3 ? MPIX_Sparse_exchange(data[round].data(), outdegree, destinations.data(), counts.data(),
                                         displs.data(), MPI_LONG, keep, &received[round], MPI_COMM_WORLD)
                  : MPIX_Isparse_exchange(data[round].data(), outdegree, destinations.data(), counts.data(),
                                          displs.data(), MPI_LONG, keep, &received[round], MPI_COMM_WORLD,
                                          &requests[round]));
  }
  OK(MPI_Waitall(rounds, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_TRUE(received == expected);
}

TEST(Sparse, ARefusalOrABadDestinationIsReported) {
  const auto refuse = [](int /*source*/, MPI_Count /*count*/, void** /*recvbuf*/, void* /*state*/) -> int {
    return MPI_ERR_NO_MEM;
  };
  const int first = 0, outside = size_of();
  const MPI_Count count = 1;
  const MPI_Aint start = 0;
  FAILS_WITH(MPI_ERR_RANK, MPIX_Sparse_exchange(&first, 1, &outside, &count, &start, MPI_INT, refuse, nullptr,
                                                MPI_COMM_WORLD));
  FAILS_WITH(
      rank_in() == 0 ? MPI_ERR_NO_MEM : MPI_SUCCESS,
      MPIX_Sparse_exchange(&first, 1, &first, &count, &start, MPI_INT, refuse, nullptr, MPI_COMM_WORLD));
}

TEST(Threads, EachRunsCollectivesOnItsOwnCommunicator) {
  const std::array<Shared, 3> comms;
  std::vector<std::jthread> threads;
  for (const Shared& shared : comms) {
    threads.emplace_back([&] {
      for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
        for (const Collective& collective : collectives())
          collective.check({.comm = shared.comm, .count = 50, .form = form, .ordered = true});
      }
    });
  }
}

}  // namespace
