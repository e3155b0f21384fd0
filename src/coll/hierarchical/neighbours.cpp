#include "coll/hierarchical/neighbours.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "coll/collectives.hpp"
#include "coll/cost/model.hpp"
#include "coll/launch.hpp"

namespace vb::coll {
namespace {

enum NeighbourUse : std::size_t { by_cost, never_combine, always_combine };
ChoiceSetting neighbour_algorithm{
    Category::coll,
    "coll_neighbor",
    {"auto", "linear", "hierarchical"},
    "The algorithm of the neighbour collectives, for topologies made from then on.",
    Change::together};

// A slot has its block's length and then the block, or only this mark. So the sender's size decides the way.
using SlotLength = std::uint16_t;
constexpr SlotLength goes_directly = UINT16_MAX;
constexpr std::size_t longest_routed = 254;

std::size_t used_bytes(const std::byte* slot) {
  const auto length = load<SlotLength>(slot);
  return sizeof length + (length == goes_directly ? 0 : length);
}

// An edge between nodes, as one of its ends knows it.
struct RoutedEdge {
  auto key() const { return std::tie(source, destination, repeat); }

  int source = -1, destination = -1;
  int repeat = 0;  // How many edges between the same two ranks match before it.
  int block = 0;   // At that end.
};

std::vector<RoutedEdge> edges_leaving_node(const Nodes& nodes, int rank, std::span<const int> sources,
                                           std::span<const int> destinations, bool cartesian) {
  std::vector<RoutedEdge> edges;
  std::map<std::pair<int, int>, int> repeats;
  const auto add = [&](int source, int destination, int other, int block) {
    if (other != MPI_PROC_NULL && nodes.node_of(other) != nodes.own)
      edges.push_back({source, destination, repeats[{source, destination}]++, block});
  };
  for (int i = 0; i < std::ssize(destinations); ++i) add(rank, destinations[i], destinations[i], i);
  for (int i = 0; i < std::ssize(sources); ++i) {
    const int block = block_matched_at(i, cartesian);
    add(sources[block], rank, sources[block], block);
  }
  return edges;
}

void find_most(comm::Comm& comm, std::span<std::int64_t> counts) {
  pt2pt::run_task(*comm.channel, allreduce(comm, counts, Operation::max));
}

}  // namespace

std::unique_ptr<const NeighbourRoutes> NeighbourRoutes::make(comm::Comm& comm, std::span<const int> sources,
                                                             std::span<const int> destinations,
                                                             bool cartesian) {
  // A rank of a grid has too few neighbours to gain.
  const bool forced = neighbour_algorithm.index() == always_combine;
  if (comm.group->has_remote_job_peers() || neighbour_algorithm.index() == never_combine ||
      (cartesian && !forced))
    return nullptr;
  const Nodes* const nodes = State::of(comm).nodes.get();
  if (nodes == nullptr || nodes->most == 1) return nullptr;

  const cost::Model model = cost::Model::current(false);
  const cost::Problem network{model, {comm.size(), nodes->most}, 0}, node = network.in_node();
  const auto time_of = [](const cost::Problem& link, std::int64_t sent_and_received) {
    return link.exchange(static_cast<double>(sent_and_received) / 2, 0, 0);
  };
  // Long blocks pay for the hops too, and gain nothing.
  const auto pays = [&](std::int64_t direct, const std::array<std::int64_t, 3>& hops) {
    const double routed =
        time_of(node, hops[0]) + time_of(network.among_nodes(), hops[1]) + time_of(node, hops[2]);
    return forced || 2 * routed < time_of(network, direct);
  };
  std::vector<RoutedEdge> own = edges_leaving_node(*nodes, comm.rank, sources, destinations, cartesian);
  std::int64_t most_edges = std::ssize(own);
  find_most(comm, {&most_edges, 1});
  if (!pays(most_edges, {2, 2, 2})) return nullptr;

  own.resize(most_edges);
  std::vector<RoutedEdge> edges(own.size() * nodes->local.size());
  pt2pt::run_task(*comm.channel,
                  allgather_in_node(comm, own.data(), edges.data(), std::span(own).size_bytes()));
  std::erase_if(edges, [](const RoutedEdge& edge) { return edge.source < 0; });
  std::ranges::sort(edges, {}, &RoutedEdge::key);

  auto routes = std::make_unique<NeighbourRoutes>();
  routes->out_slots_.assign(destinations.size(), -1);
  routes->in_slots_.assign(sources.size(), -1);
  const std::vector<int> members = nodes->members();
  const auto handler = [&](int on, int of) { return members[nodes->first[on] + of % nodes->size(on)]; };
  for (const RoutedEdge& edge : edges) {
    const int from = nodes->node_of(edge.source), to = nodes->node_of(edge.destination);
    const std::array way{edge.source, handler(from, to), handler(to, from), edge.destination};
    if (std::ranges::count(way, comm.rank) == 0) continue;
    const int slot = routes->slots_++;
    if (edge.source == comm.rank) routes->out_slots_[edge.block] = slot;
    if (edge.destination == comm.rank) routes->in_slots_[edge.block] = slot;
    for (std::size_t hop = 0; hop < routes->hops_.size(); ++hop) {
      if (way[hop] == way[hop + 1]) continue;
      if (way[hop] == comm.rank) routes->hops_[hop].sent[way[hop + 1]].push_back(slot);
      if (way[hop + 1] == comm.rank) routes->hops_[hop].received[way[hop]].push_back(slot);
    }
  }
  std::array<std::int64_t, 3> messages{};
  for (std::size_t hop = 0; hop < messages.size(); ++hop)
    messages[hop] = std::ssize(routes->hops_[hop].sent) + std::ssize(routes->hops_[hop].received);
  find_most(comm, messages);
  const bool combines = pays(most_edges, messages);
  VB_LOG(algorithm, "neighbour collectives, {} ranks: {}, with up to {} edges between nodes at a rank",
         comm.size(), combines ? "hierarchical" : "linear", most_edges);
  return combines ? std::move(routes) : nullptr;
}

Task NeighbourRoutes::pass_on(const Team& team, const Hop& hop, const Parts& slots) {
  // No slot is in two messages of one hop.
  const Scratch room(slots.all.size, team.call->scratch);
  Exchange exchange(team);
  exchange.has_own_lengths = true;
  std::byte* at = room.data;
  for (const auto& [peer, listed] : hop.received) {
    exchange.receive(peer, Buffer::raw(at, listed.size() * slots.block));
    at += listed.size() * slots.block;
  }
  for (const auto& [peer, listed] : hop.sent) {
    std::byte* const start = at;
    for (const int slot : listed) at = std::copy_n(slots[slot].base, used_bytes(slots[slot].base), at);
    exchange.send(peer, Buffer::raw(start, at - start));
  }
  co_await exchange;
  if (exchange.status != netmod::Status::ok) co_return;
  at = room.data;
  for (const auto& [peer, listed] : hop.received) {
    const std::byte* next = std::exchange(at, at + listed.size() * slots.block);
    for (const int slot : listed) {
      std::memcpy(slots[slot].base, next, used_bytes(next));
      next += used_bytes(next);
    }
  }
}

Task NeighbourRoutes::run(Team team, const NeighbourExchange& args) const {
  const Scratch room(slots_ * (sizeof(SlotLength) + longest_routed), team.call->scratch);
  const Parts slots{room.buffer(), sizeof(SlotLength) + longest_routed}, in = args.receive.parts();
  const auto set_length = [&](int slot, SlotLength length) {
    std::memcpy(slots[slot].base, &length, sizeof length);
  };
  // After a failure a slot may get nothing.
  for (int slot = 0; slot < slots_; ++slot) set_length(slot, 0);
  Team beside = team;
  beside.tag_offset = side_by_side;
  Exchange direct(beside);
  const auto for_sources = [&](auto visit) {
    for (int i = 0; i < std::ssize(args.sources); ++i) {
      const int block = block_matched_at(i, args.cartesian);
      if (args.sources[block] != MPI_PROC_NULL) visit(args.sources[block], in[block], in_slots_[block]);
    }
  };
  for_sources([&](int source, const Buffer& data, int slot) {
    if (slot < 0) direct.receive(source, data);
  });
  for (int i = 0; i < std::ssize(args.destinations); ++i) {
    if (args.destinations[i] == MPI_PROC_NULL) continue;
    const Buffer data = args.same_to_all ? Buffer(args.send.all) : args.send.parts()[i];
    const int slot = out_slots_[i];
    if (slot >= 0 && data.size <= longest_routed) {
      set_length(slot, static_cast<SlotLength>(data.size));
      team.copy(data, slots[slot].slice(sizeof(SlotLength), data.size));
    } else {
      if (slot >= 0) set_length(slot, goes_directly);
      direct.send(args.destinations[i], data);
    }
  }
  for (const Hop& hop : hops_) co_await pass_on(team, hop, slots);
  const bool has_arrived = team.call->status == netmod::Status::ok;
  for_sources([&](int source, const Buffer& data, int slot) {
    if (slot < 0) return;
    const auto length = load<SlotLength>(slots[slot].base);
    if (has_arrived ? length == goes_directly : data.size > longest_routed)
      return direct.receive(source, data);
    if (has_arrived) team.copy(slots[slot].slice(sizeof length, length), data);
  });
  co_await direct;
}

}  // namespace vb::coll
