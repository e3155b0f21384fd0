// The rounds and bytes of the algorithms at thousands of ranks. docs/collectives.md has these figures.
#include <deque>
#include <random>

#include "coll/simulated_job.hpp"

namespace {

using namespace simulated;

// `bytes` is the most that one node sends to others.
struct Cost {
  int rounds;
  std::size_t bytes;
  bool operator==(const Cost&) const = default;
  friend std::ostream& operator<<(std::ostream& out, Cost cost) {
    return out << cost.rounds << " rounds, " << cost.bytes << " bytes";
  }
};

// Each rank's input is a different stretch of this.
const auto noise = [] {
  std::array<std::uint8_t, std::size_t{4} * 4096> bytes{};
  std::generate(bytes.begin(), bytes.end(), std::mt19937(1));
  return bytes;
}();

// One rank, with vectors of one byte for each rank.
struct SimulatedRank {
  explicit SimulatedRank(const Team& team)
      : team(team),
        input(Buffer::raw(&noise[3 * static_cast<std::size_t>(team.rank)], team.size)),
        output(team.size) {}
  static std::uint8_t given(int rank, int index) { return noise[3 * rank + index]; }

  Team with(Plan plan) const {
    Team planned = team;
    planned.plan = plan;
    return planned;
  }
  Parts in() const { return {input, 1}; }
  Parts out() const { return {Buffer::raw(output.data(), output.size()), 1}; }
  Buffer bcast_data() const { return team.rank == 0 ? in().all : out().all; }
  Reduction job() const { return {&sum, in().all.base, out().all.base, input.size}; }

  Team team;
  Buffer input;
  std::vector<std::uint8_t> output;
  Reducer sum{Op::of(Operation::sum), dtype::predefined(MPI_UINT8_T)};
};

// What byte `index` of a rank's output must be, or -1 if it is not defined.
using Result = int (*)(int rank, int ranks, int index);
int sum_below(int ranks, int index) {
  int sum = 0;
  for (int rank = 0; rank < ranks; ++rank) sum += SimulatedRank::given(rank, index);
  return sum % 256;
}
constexpr Result anything = [](int, int, int) { return -1; };
constexpr Result roots_vector = [](int rank, int, int i) -> int {
  return rank == 0 ? -1 : SimulatedRank::given(0, i);
};
constexpr Result first_bytes = [](int, int, int i) -> int { return SimulatedRank::given(i, 0); };
constexpr Result first_bytes_at_root = [](int rank, int, int i) {
  return rank == 0 ? first_bytes(0, 0, i) : -1;
};
constexpr Result own_byte = [](int rank, int, int i) -> int {
  return i == 0 ? SimulatedRank::given(0, rank) : -1;
};
constexpr Result transposed = [](int rank, int, int i) -> int { return SimulatedRank::given(i, rank); };
constexpr Result sums = [](int, int ranks, int i) { return sum_below(ranks, i); };
constexpr Result sums_at_root = [](int rank, int ranks, int i) {
  return rank == 0 ? sum_below(ranks, i) : -1;
};
constexpr Result own_sum = [](int rank, int ranks, int i) { return i == 0 ? sum_below(ranks, rank) : -1; };
constexpr Result prefix_sums = [](int rank, int, int i) { return sum_below(rank + 1, i); };

Traffic simulate(int ranks, int per_node, Task (*start)(const SimulatedRank&), Result result) {
  std::vector<int> node_of(ranks);
  for (int rank = 0; rank < ranks; ++rank) node_of[rank] = rank / per_node;
  std::deque<SimulatedRank> simulated;
  const Traffic traffic =
      run_job(node_of, [&](const Team& team) { return start(simulated.emplace_back(team)); });
  for (int rank = 0; rank < ranks; rank += ranks / 15) {
    for (int i = 0; i < ranks; i += ranks / 15) {
      const int expected = result(rank, ranks, i);
      EXPECT_TRUE(expected < 0 || simulated[rank].output[i] == expected) << "rank " << rank << ", byte " << i;
    }
  }
  return traffic;
}

#define TRAFFIC(ranks, per_node, task, result) \
  simulate(                                    \
      ranks, per_node, [](const SimulatedRank& r) { return task; }, result)
Cost cost_of(const Traffic& traffic) { return {traffic.rounds, traffic.bytes}; }
#define COSTS(ranks, per_node, task, result, rounds, bytes) \
  EXPECT_EQ(cost_of(TRAFFIC(ranks, per_node, task, result)), (Cost{rounds, bytes}))

constexpr int p = 4096, log_p = 12;
constexpr std::size_t n = p;

TEST(Simulation, OneRankOnEachNode) {
  COSTS(p, 1, barrier_dissemination(r.team), anything, log_p, 0);
  COSTS(p, 1, bcast_knomial(r.team, r.bcast_data(), 0), roots_vector, log_p, n * log_p);
  COSTS(p, 1, gather_knomial(r.team, r.in()[0], r.out(), 0), first_bytes_at_root, log_p, n / 2);
  COSTS(p, 1, scatter_knomial(r.team, r.in(), r.out()[0], 0), own_byte, log_p, n - 1);
  COSTS(p, 1, allgather_bruck(r.team, r.in()[0], r.out()), first_bytes, log_p, n - 1);
  COSTS(p, 1, alltoall_bruck(r.team, r.in(), r.out()), transposed, log_p, n / 2 * log_p);
  COSTS(p, 1, reduce_knomial(r.team, r.job(), 0), sums_at_root, log_p, n);
  COSTS(p, 1, allreduce_recursive_doubling(r.team, r.job()), sums, log_p, n * log_p);
  COSTS(p, 1, reduce_scatter_recursive_halving(r.team, r.job(), r.in()), own_sum, log_p + 1, n);
  COSTS(p, 1, scan_recursive_doubling(r.team, r.job(), false), prefix_sums, log_p, n * log_p);
}

TEST(Simulation, NoPowerOfTwo) {
  COSTS(1000, 1, allgather_bruck(r.team, r.in()[0], r.out()), first_bytes, 10, 999);
  COSTS(1000, 1, allreduce_recursive_doubling(r.team, r.job()), sums, 9 + 2, 1000 * (9 + 1));
}

// These send p squared messages.
TEST(Simulation, EveryPairOf256) {
  COSTS(256, 1, allgather_ring(r.team, r.in()[0], r.out()), first_bytes, 255, 255);
  COSTS(256, 1, alltoall_pairwise(r.team, r.in(), r.out()), transposed, 8, 255);
  COSTS(256, 1, reduce_scatter_pairwise(r.team, r.job(), r.in()), own_sum, 8, 255);
}

TEST(Simulation, RadixEight) {
  static constexpr auto eight = [](const SimulatedRank& r) { return r.with({.radix = 8}); };
  COSTS(p, 1, barrier_dissemination(eight(r)), anything, 4, 0);
  COSTS(p, 1, bcast_knomial(eight(r), r.bcast_data(), 0), roots_vector, 4, n * 7 * 4);
  COSTS(p, 1, allgather_bruck(eight(r), r.in()[0], r.out()), first_bytes, 4, n - 1);
  COSTS(p, 1, alltoall_bruck(eight(r), r.in(), r.out()), transposed, 4, n / 8 * 7 * 4);
  COSTS(p, 1, allreduce_recursive_multiplying(eight(r), r.job()), sums, 4, n * 7 * 4);
  // 7/8 on level 0, and all of a rank's slice on the others.
  constexpr std::size_t regrouped = n / 8 * 7 + n / 8 + n / 64 + n / 512;
  COSTS(p, 1, reduce_scatter_recursive_multiplying(eight(r), r.job(), r.in()), own_sum, 4, regrouped);
  COSTS(p, 1, allgather_recursive_multiplying(eight(r), r.in()[0], r.out()), first_bytes, 4, regrouped);
  EXPECT_EQ(TRAFFIC(1000, 1, allreduce_recursive_multiplying(eight(r), r.job()), sums).rounds, 4);
}

TEST(Simulation, TheDoubleTreeMovesTheDataOnce) {
  const Traffic traffic =
      TRAFFIC(1000, 1, bcast_double_tree(r.with({.segments = 8}), r.bcast_data(), 0), roots_vector);
  EXPECT_EQ(traffic.bytes, 1000);
  EXPECT_EQ(traffic.rounds, 10);
}

TEST(Simulation, NoShortCollectiveConnectsARankToMany) {
  for (const int per_node : {1, 32}) {
    for (const Traffic& traffic :
         {TRAFFIC(2048, per_node, barrier(r.team), anything),
          TRAFFIC(2048, per_node, bcast(r.team, r.bcast_data(), 0), roots_vector),
          TRAFFIC(2048, per_node, reduce(r.team, r.job(), 0), sums_at_root),
          TRAFFIC(2048, per_node, allreduce(r.team, r.job()), sums),
          TRAFFIC(2048, per_node, scatter(r.team, r.in(), r.out()[0], 0), own_byte),
          TRAFFIC(2048, per_node, allgather(r.team, r.in()[0], r.out()), first_bytes),
          TRAFFIC(2048, per_node, alltoall(r.team, r.in(), r.out()), transposed)})
      EXPECT_LE(traffic.peers, 64);
  }
}

TEST(Simulation, NodesExchangeTheirBlocksTogether) {
  constexpr std::size_t nodes = 32;
  EXPECT_EQ(TRAFFIC(512, 16, alltoall(r.team, r.in(), r.out()), transposed).messages, nodes * (nodes - 1));
  EXPECT_EQ(TRAFFIC(512, 16, gatherv(r.team, r.in()[0], r.out(), 0), first_bytes_at_root).messages,
            2 * (nodes - 1));
  EXPECT_EQ(TRAFFIC(512, 16, scatterv(r.team, r.in(), r.out()[0], 0), own_byte).messages, 2 * (nodes - 1));
  EXPECT_LT(TRAFFIC(512, 16, alltoallv_padded(r.team, r.in(), r.out()), transposed).messages,
            2 * nodes * nodes);
}

}  // namespace
