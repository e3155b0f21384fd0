#include "coll/creation_group.hpp"

#include <algorithm>

#include "pt2pt/batch.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::coll {
namespace {

using comm::Peer;
using dtype::Buffer;
using runtime::Task;

// A message names its sender by its number in the job, which means the same in every team.
class Exchange : public pt2pt::Batch {
 public:
  explicit Exchange(const CreationGroup& team) : Batch(*team.channel), team_(team) {}
  void send_to(Peer peer, const Buffer& data) {
    send(channel.vc(peer), envelope(runtime::self(), peer), data);
  }
  void receive_from(Peer peer, const Buffer& data) { receive(envelope(peer, runtime::self()), data); }
  void shift(Count distance, const Buffer& out, const Buffer& in) {
    send_to(team_.at_distance(distance), out);
    receive_from(team_.at_distance(-distance), in);
  }

 private:
  protocol::Envelope envelope(Peer sender, Peer receiver) const {
    return {team_.context, runtime::name_of(sender, receiver), team_.tag};
  }
  const CreationGroup& team_;
};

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
  static constinit std::atomic<std::uint32_t> turns{1};  // The predefined communicators had the first.
  return {comm::allocate_context(), turns.fetch_add(1, std::memory_order_relaxed),
          static_cast<std::uint16_t>(runtime::channel_count()), 0};
}

void ContextProposal::combine(const ContextProposal& other) {
  // Always the same process wins among the same members, so that their communicators take turns at the
  // channels.
  const auto allocator = [](const ContextProposal& proposal) {
    return proposal.context / comm::traffic_kinds % runtime::job_size();
  };
  const bool by_chance = ((context | other.context) & comm::drawn) != 0;
  if (by_chance ? other.context > context : allocator(other) < allocator(*this)) {
    context = other.context;
    turn = other.turn;
  }
  channels = std::min(channels, other.channels);
  flags |= other.flags;
}

runtime::Channel& ContextProposal::channel() const { return runtime::channel(1 + turn % channels); }

Task agree(const CreationGroup& team, ContextProposal& proposal) {
  Exchange exchange(team);
  for (Count distance = 1; distance < team.size(); distance *= 2) {
    ContextProposal other{};
    exchange.shift(distance, buffer_of_one(proposal), buffer_of_one(other));
    co_await exchange;
    proposal.combine(other);
  }
}

Task broadcast(const CreationGroup& team, int root, Buffer data) {
  Exchange exchange(team);
  const Count place = (Count{team.me} - root + team.size()) % team.size();
  for (Count distance = 1; distance < team.size(); distance *= 2) {
    if (place < distance && place + distance < team.size()) {
      exchange.send_to(team.at_distance(distance), data);
    } else if (place >= distance && place < 2 * distance) {
      exchange.receive_from(team.at_distance(-distance), data);
    }
    co_await exchange;
  }
}

// Bruck's algorithm.
Task gather_all(const CreationGroup& team, std::span<std::byte> all) {
  Exchange exchange(team);
  const std::size_t block = all.size() / team.size();
  for (Count have = 1; have < team.size(); have *= 2) {
    const std::size_t bytes = std::min(have, team.size() - have) * block;
    exchange.shift(-have, buffer_of(all.first(bytes)), buffer_of(all.subspan(have * block, bytes)));
    co_await exchange;
  }
  std::rotate(all.begin(), all.end() - static_cast<std::ptrdiff_t>(team.me * block), all.end());
}

Task swap(const CreationGroup& team, Peer partner, Buffer out, Buffer in) {
  Exchange exchange(team);
  exchange.receive_from(partner, in);
  exchange.send_to(partner, out);
  co_await exchange;
}

// In each round a parcel covers one bit of the distance that it has left to go.
Task deliver(const CreationGroup& team, std::vector<Edge>& routed) {
  Exchange exchange(team);
  for (Count distance = 1; distance < team.size(); distance *= 2) {
    const auto stays = [&](const Edge& edge) {
      return ((Count{edge.to} - team.me + team.size()) % team.size() & distance) == 0;
    };
    const std::size_t staying = std::stable_partition(routed.begin(), routed.end(), stays) - routed.begin();
    const std::vector<Edge> leaving(routed.begin() + static_cast<std::ptrdiff_t>(staying), routed.end());
    const std::size_t sent = leaving.size();
    std::size_t arriving = 0;
    exchange.shift(distance, buffer_of_one(sent), buffer_of_one(arriving));
    co_await exchange;
    routed.resize(staying + arriving);
    exchange.shift(distance, buffer_of(std::span(leaving)), buffer_of(std::span(routed).subspan(staying)));
    co_await exchange;
  }
}

}  // namespace vb::coll
