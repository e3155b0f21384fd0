// The real algorithms and matching engine for many ranks in one process, over a network on which every
// message takes one tick. The ticks until all have finished are the rounds.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <vector>

#include "coll/algorithms.hpp"
#include "support/mpi_test.hpp"

namespace simulated {

using namespace vb;
using namespace vb::coll;
using netmod::Peer;

struct Packet {
  Peer from, to;
  netmod::MessageType type;
  netmod::Header header;
  std::vector<std::byte> payload;
};

inline constexpr netmod::Capabilities capabilities_of_all{.max_payload = 8192};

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

struct Traffic {
  int rounds = 0;
  std::size_t bytes = 0;     // The most that one node sends to others.
  std::size_t messages = 0;  // Between nodes.
  std::size_t peers = 0;     // The most that one rank sends to on other nodes.
};

// `node_of` has a label below the number of ranks for each rank. `start(team)` gives each rank's task.
inline Traffic run_job(const std::vector<int>& node_of, const std::function<Task(Team)>& start) {
  struct Rank final : Task::Observer {
    Rank(Network& network, const comm::Group& group, int rank, const Nodes* nodes)
        : channel(1, group.size(), network, nullptr), call{&channel, &group, &group, 1, 0, rank, nodes} {}
    void task_ended(std::exception_ptr error) override { ended = !error && !call.mismatched; }

    runtime::Channel channel;
    const Guard guard = channel.guard();
    Call call;
    bool ended = false;
  };
  const auto count = static_cast<int>(node_of.size());
  const auto labels = static_cast<int>(std::set(node_of.begin(), node_of.end()).size());
  Network network;
  const comm::Group group(0, 1, count);
  std::deque<Nodes> nodes;
  std::deque<Rank> ranks;
  for (int rank = 0; rank < count; ++rank) {
    // Ranks that are alone on their nodes use only the count of nodes, and so can share one object.
    if (rank == 0 || labels < count)
      nodes.emplace_back(
          count, [&](int member) { return node_of[member]; }, rank);
    ranks.emplace_back(network, group, rank, labels > 1 ? &nodes.back() : nullptr);
  }
  for (Rank& one : ranks) start(Team::of(one.call)).start(&one);

  Traffic traffic;
  std::vector<std::size_t> sent(count);
  std::vector<std::set<Peer>> peers(count);
  for (;; ++traffic.rounds) {
    for (Rank& one : ranks) {
      while (one.channel.has_work()) one.channel.poll();
    }
    if (network.in_flight.empty()) break;
    for (const Packet& packet : std::exchange(network.in_flight, {})) {
      if (node_of[packet.from] != node_of[packet.to]) {
        traffic.bytes = std::max(traffic.bytes, sent[node_of[packet.from]] += packet.payload.size());
        peers[packet.from].insert(packet.to);
        traffic.peers = std::max(traffic.peers, peers[packet.from].size());
        ++traffic.messages;
      }
      runtime::Channel& channel = ranks[packet.to].channel;
      channel.handlers[packet.type](channel, packet.from, packet.header, packet.payload);
    }
  }
  EXPECT_TRUE(std::all_of(ranks.begin(), ranks.end(), [](const Rank& one) { return one.ended; }));
  return traffic;
}

}  // namespace simulated
