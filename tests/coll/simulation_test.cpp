// The real algorithms and matching engine at thousands of ranks in one process, over a network on which every
// message takes one tick. The ticks until all have finished are the rounds. docs/collectives.md has these
// figures.
#include <deque>
#include <random>

#include "coll/algorithms.hpp"
#include "support/mpi_test.hpp"

namespace {

using namespace vb;
using namespace vb::coll;
using netmod::Peer;

struct Packet {
  Peer from, to;
  netmod::MessageType type;
  netmod::Header header;
  std::vector<std::byte> payload;
};

constexpr netmod::Capabilities capabilities_of_all{.max_payload = 8192};

class Wire : public netmod::Endpoint {
 public:
  Wire(std::vector<Packet>& in_flight, Peer from, Peer to)
      : Endpoint(to, capabilities_of_all), in_flight_(in_flight), from_(from), to_(to) {}
  netmod::Post send(netmod::MessageType type, netmod::Header header, const void* payload,
                    std::size_t size) override {
    copy_bytes(reserve(size), payload, size);
    return commit(type, header, size);
  }
  std::byte* reserve(std::size_t size) override {
    return in_flight_.emplace_back(Packet{from_, to_, 0, {}, std::vector<std::byte>(size + 1)})
        .payload.data();
  }
  netmod::Post commit(netmod::MessageType type, netmod::Header header, std::size_t size) override {
    in_flight_.back().type = type;
    in_flight_.back().header = header;
    in_flight_.back().payload.resize(size);
    return netmod::Post::done;
  }

 private:
  void release() override {}
  std::vector<Packet>& in_flight_;
  Peer from_, to_;
};

class Port : public netmod::Context {
 public:
  Port(std::vector<Packet>& in_flight, Peer self, netmod::Receiver& receiver)
      : Context(receiver), in_flight_(in_flight), self_(self) {}
  netmod::Endpoint& endpoint(Peer peer) override { return wires_.emplace_back(in_flight_, self_, peer); }
  bool progress() override { return false; }
  void arm() override {}
  void disarm() override {}
  int descriptor() const override { return -1; }

 private:
  std::vector<Packet>& in_flight_;
  Peer self_;
  std::deque<Wire> wires_;
};

class Network : public netmod::Netmod {
 public:
  std::string_view name() const override { return "simulated"; }
  const netmod::Capabilities& capabilities() const override { return capabilities_of_all; }
  std::string address() const override { return {}; }
  std::unique_ptr<netmod::Context> open(unsigned /*channel*/, netmod::Receiver& receiver) override {
    return std::make_unique<Port>(in_flight, ports_++, receiver);
  }
  std::vector<Packet> in_flight;

 private:
  Peer ports_ = 0;
};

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
struct SimulatedRank : Task::Observer {
  SimulatedRank(Network& network, const comm::Group& group, int rank, const Nodes* nodes)
      : channel(1, group.size(), network, nullptr),
        call{&channel, &group, &group, 1, 0, rank, nodes},
        team(Team::of(call)),
        input(Buffer::raw(&noise[3 * static_cast<std::size_t>(rank)], group.size())),
        output(group.size()) {}
  virtual ~SimulatedRank() = default;
  static std::uint8_t given(int rank, int index) { return noise[3 * rank + index]; }
  void task_ended(std::exception_ptr error) override { ended = !error && !call.mismatched; }

  Parts in() const { return {input, 1}; }
  Parts out() const { return {Buffer::raw(output.data(), output.size()), 1}; }
  Buffer bcast_data() const { return team.rank == 0 ? in().all : out().all; }
  Reduction job() const { return {&sum, in().all.base, out().all.base, input.size}; }

  runtime::Channel channel;
  const Guard guard = channel.guard();
  Call call;
  Team team;
  Buffer input;
  std::vector<std::uint8_t> output;
  Reducer sum{Op::of(Operation::sum), dtype::predefined(MPI_UINT8_T)};
  bool ended = false;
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

Cost simulate(int ranks, int per_node, Task (*start)(const SimulatedRank&), Result result) {
  Network network;
  const comm::Group group(0, 1, ranks);
  // Ranks that are alone on their nodes use only the count of nodes, and so can share one object.
  std::deque<Nodes> nodes;
  const int node_count = (ranks + per_node - 1) / per_node;
  for (int node = 0; node < (per_node == 1 ? 1 : node_count); ++node)
    nodes.emplace_back(
        ranks, [&](int rank) { return rank / per_node; }, node);
  std::deque<SimulatedRank> simulated;
  for (int rank = 0; rank < ranks; ++rank)
    simulated.emplace_back(network, group, rank, &nodes[per_node == 1 ? 0 : rank / per_node]);
  for (SimulatedRank& one : simulated) start(one).start(&one);

  int rounds = 0;
  std::vector<std::size_t> sent(node_count);
  for (;; ++rounds) {
    for (SimulatedRank& one : simulated) {
      while (one.channel.has_work()) one.channel.poll();
    }
    if (network.in_flight.empty()) break;
    for (const Packet& packet : std::exchange(network.in_flight, {})) {
      if (packet.from / per_node != packet.to / per_node)
        sent[packet.from / per_node] += packet.payload.size();
      runtime::Channel& channel = simulated[packet.to].channel;
      channel.handlers[packet.type](channel, packet.from, packet.header, packet.payload);
    }
  }
  EXPECT_TRUE(
      std::all_of(simulated.begin(), simulated.end(), [](const SimulatedRank& one) { return one.ended; }));
  for (int rank = 0; rank < ranks; rank += ranks / 15) {
    for (int i = 0; i < ranks; i += ranks / 15) {
      const int expected = result(rank, ranks, i);
      EXPECT_TRUE(expected < 0 || simulated[rank].output[i] == expected) << "rank " << rank << ", byte " << i;
    }
  }
  return {rounds, *std::max_element(sent.begin(), sent.end())};
}

#define COSTS(ranks, per_node, task, result, rounds, bytes)                            \
  EXPECT_EQ(simulate(                                                                  \
                ranks, per_node, [](const SimulatedRank& r) { return task; }, result), \
            (Cost{rounds, bytes}))

constexpr int p = 4096, log_p = 12;
constexpr std::size_t n = p;

TEST(Simulation, OneRankOnEachNode) {
  COSTS(p, 1, barrier_dissemination(r.team), anything, log_p, 0);
  COSTS(p, 1, bcast_binomial(r.team, r.bcast_data(), 0), roots_vector, log_p, n * log_p);
  COSTS(p, 1, gather_binomial(r.team, r.in()[0], r.out(), 0), first_bytes_at_root, log_p, n / 2);
  COSTS(p, 1, scatter_binomial(r.team, r.in(), r.out()[0], 0), own_byte, log_p, n - 1);
  COSTS(p, 1, allgather_bruck(r.team, r.in()[0], r.out()), first_bytes, log_p, n - 1);
  COSTS(p, 1, alltoall_bruck(r.team, r.in(), r.out()), transposed, log_p, n / 2 * log_p);
  COSTS(p, 1, reduce_binomial(r.team, r.job(), 0), sums_at_root, log_p, n);
  COSTS(p, 1, allreduce_recursive_doubling(r.team, r.job()), sums, log_p, n * log_p);
  COSTS(p, 1, reduce_scatter_recursive_halving(r.team, r.job(), r.in()), own_sum, log_p + 1, n);
  COSTS(p, 1, allreduce_rabenseifner(r.team, r.job()), sums, 2 * log_p + 1, 2 * n - 1);
  COSTS(p, 1, reduce_rabenseifner(r.team, r.job(), 0), sums_at_root, 2 * log_p, n + n / 2);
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

// Messages stand in for shared memory here, in 6 rounds each way.
TEST(Simulation, NodesOf64) {
  COSTS(p, 64, barrier(r.team), anything, 6 + 6 + 6, 0);
  COSTS(p, 64, bcast(r.team, r.bcast_data(), 0), roots_vector, 6 + 6, n * 6);
  COSTS(p, 64, allreduce(r.team, r.job()), sums, 6 + 6 + 6, n * 6);
  COSTS(p, 64, allgather(r.team, r.in()[0], r.out()), first_bytes, 6 + 6 + 6, n - 64);
}

TEST(Simulation, ScatterAllgatherBroadcast) {
  const Cost cost = simulate(
      p, 1, [](const SimulatedRank& r) { return bcast_scatter_allgather(r.team, r.bcast_data(), 0); },
      roots_vector);
  EXPECT_LE(cost.rounds, 2 * log_p);
  EXPECT_LE(cost.bytes, 2 * n);
}

}  // namespace
