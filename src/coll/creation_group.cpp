#include "coll/creation_group.hpp"

#include <algorithm>

#include "coll/algorithms.hpp"
#include "coll/algorithms/dissemination.hpp"
#include "coll/team.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::coll {
namespace {

struct ByProcess final : Carrier {
  explicit ByProcess(const CreationGroup& members) : members(members) {}
  void send(Exchange& exchange, int rank, const Buffer& data) override {
    exchange.send_to_process(members[rank], data);
  }
  void receive(Exchange& exchange, int rank, const Buffer& data) override {
    exchange.receive_from_process(members[rank], data);
  }
  const CreationGroup& members;
};

// Runs `algorithm(team)` with the members as a team. The algorithms are named directly, not chosen by
// select.cpp, because processes of different jobs need not have the same settings.
template <class Algorithm>
Task run_among(const CreationGroup& members, Algorithm algorithm) {
  ByProcess carrier(members);
  Call call{.channel = members.channel,
            .group = members.first.get(),
            .peers = members.first.get(),
            .context = members.context,
            .tag = members.tag,
            .rank = members.me,
            .carrier = &carrier};
  const Team team{&call, members.me, members.size()};
  co_await algorithm(team);
  call.check();
}

Task sendrecv_with(Team team, comm::Peer partner, Buffer out, Buffer in) {
  Exchange exchange(team);
  exchange.receive_from_process(partner, in);
  exchange.send_to_process(partner, out);
  co_await exchange;
}

// In each round an edge covers one bit of the distance that it has left to go, as in Bruck's alltoall. Here
// the amounts are not known beforehand, so each round first sends a count.
Task route_edges(Team team, std::vector<Edge>& edges) {
  Exchange exchange(team);
  for (int distance = 1; distance < team.size; distance = team.doubled(distance)) {
    const int to = team.neighbour(distance), from = team.neighbour(-distance);
    const auto stays = [&](const Edge& edge) {
      return ((Count{edge.to} - team.rank + team.size) % team.size & distance) == 0;
    };
    const std::size_t staying = std::stable_partition(edges.begin(), edges.end(), stays) - edges.begin();
    const std::vector<Edge> leaving(edges.begin() + static_cast<std::ptrdiff_t>(staying), edges.end());
    const std::size_t sent = leaving.size();
    std::size_t arriving = 0;
    exchange.send(to, buffer_of_one(sent));
    exchange.receive(from, buffer_of_one(arriving));
    co_await exchange;
    edges.resize(staying + (exchange.status == netmod::Status::ok ? arriving : 0));
    exchange.send(to, buffer_of(std::span(leaving)));
    exchange.receive(from, buffer_of(std::span(edges).subspan(staying)));
    co_await exchange;
  }
}

}  // namespace

CreationGroup::CreationGroup(comm::Comm& comm)
    : first(comm.group),
      me(comm.rank),
      channel(comm.channel),
      context(comm.context + comm::construction),
      tag(static_cast<int>(comm.constructions++ & protocol::max_tag)) {
  if (!comm.inter()) return;
  second = comm.peers;
  if (runtime::precedes((*second)[0], (*first)[0])) {
    std::swap(first, second);
    me += first->size();
  }
}

CreationGroup::CreationGroup(comm::Group& group, runtime::Channel& channel, comm::ContextId context, int tag)
    : first(&group), me(group.rank_of(runtime::self())), channel(&channel), context(context), tag(tag) {}

ContextProposal ContextProposal::propose() {
  static constinit std::atomic<std::uint32_t> proposals{1};  // The predefined communicators count as 0.
  return {comm::allocate_context(), proposals.fetch_add(1, std::memory_order_relaxed),
          static_cast<std::uint16_t>(runtime::channel_count()), 0};
}

void ContextProposal::combine(const ContextProposal& other) {
  // Among the same members the same process always wins, so its `sequence` spreads their communicators over
  // the channels. Ids that were drawn at random name no process, and then the greatest wins.
  const auto allocator = [](const ContextProposal& proposal) {
    return proposal.context / comm::traffic_kinds % runtime::job_size();
  };
  const bool random_ids = ((context | other.context) & comm::drawn) != 0;
  if (random_ids ? other.context > context : allocator(other) < allocator(*this)) {
    context = other.context;
    sequence = other.sequence;
  }
  channels = std::min(channels, other.channels);
  flags |= other.flags;
}

runtime::Channel& ContextProposal::channel() const { return runtime::channel(1 + sequence % channels); }

Task agree(const CreationGroup& members, ContextProposal& proposal) {
  return run_among(members,
                   [&proposal](const Team& team) { return allreduce_dissemination(team, proposal); });
}

Task broadcast(const CreationGroup& members, int root, Buffer data) {
  return run_among(members, [root, data](const Team& team) { return bcast_knomial(team, data, root); });
}

Task gather_all(const CreationGroup& members, std::span<std::byte> all) {
  const Parts parts{buffer_of(all), all.size() / members.size()};
  return run_among(members,
                   [parts](const Team& team) { return allgather_bruck(team, parts[team.rank], parts); });
}

Task sendrecv(const CreationGroup& members, comm::Peer partner, Buffer out, Buffer in) {
  return run_among(members,
                   [partner, out, in](const Team& team) { return sendrecv_with(team, partner, out, in); });
}

Task refuse(const CreationGroup& members, comm::Peer partner) {
  return run_among(members, [partner](const Team& team) {
    team.call->status = netmod::Status::failed;
    return sendrecv_with(team, partner, {}, {});
  });
}

Task deliver(const CreationGroup& members, std::vector<Edge>& edges) {
  return run_among(members, [&edges](const Team& team) { return route_edges(team, edges); });
}

}  // namespace vb::coll
