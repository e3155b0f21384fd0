// Who takes part in an algorithm, and how they reach each other. An algorithm knows nothing else of the job,
// so it runs alike on a communicator, on one node of it, on the nodes' leaders, and in a simulation.
#pragma once

#include <limits>

#include "coll/nodes.hpp"
#include "coll/parts.hpp"
#include "comm/comm.hpp"
#include "pt2pt/batch.hpp"

namespace vb::coll {

using runtime::Task;

class ShmCollSegment;

// Added to a call's tag. An intercommunicator's two groups use the same ranks, so they need a lane each.
enum TagOffset : int { within_group, between_groups, sparse_data, barrier_release, tags_per_call = 4 };

// One collective call on one rank.
struct Call {
  runtime::Channel* channel;
  const comm::Group* group;
  const comm::Group* peers;  // The remote group if there is one, else `group`.
  comm::ContextId context;
  int tag;
  int rank;
  const Nodes* nodes = nullptr;       // Null on one node.
  ShmCollSegment* segment = nullptr;  // Of this rank's node, if the call may use it.
  ScratchPool* scratch = nullptr;     // Set for a persistent call that runs in the background.
  bool mismatched =
      false;  // The ranks disagree about a size. That is reported once all have done their part.
  netmod::Status status = netmod::Status::ok;  // The worst of its messages, which is reported likewise.

  bool inter() const { return peers != group; }
  // Throws if `status` is bad, or if `mismatched`.
  void check() const {
    if (status != netmod::Status::ok) [[unlikely]]
      runtime::Channel::throw_for(status);
    if (mismatched) [[unlikely]]
      report_mismatch();
  }
  [[noreturn]] static void report_mismatch();
};

struct Team {
  static constexpr int nobody = std::numeric_limits<int>::max();

  // The call's own group.
  static Team of(Call& call) {
    const int size = call.group->size();
    if (call.nodes == nullptr) return {&call, call.rank, size, nullptr, call.segment};
    return {&call, call.rank, size, call.nodes->count() < size ? call.nodes : nullptr};
  }
  // Whom the call's ranks name. If that is a remote group, this rank is not among them.
  static Team peers_of(Call& call) {
    if (!call.inter()) return of(call);
    return {.call = &call, .rank = nobody, .size = call.peers->size(), .tag_offset = between_groups};
  }

  // These three need `nodes`. A root leads its own node.
  Team node() const {
    const auto [number, place] = nodes->seats[rank];
    const int begin = nodes->first[number];
    return {call, place, nodes->first[number + 1] - begin, nullptr, call->segment, &nodes->members[begin]};
  }
  int leader_in_node(int root = 0) const {
    return nodes->seats[root].node == nodes->seats[rank].node ? nodes->seats[root].rank_in_node : 0;
  }
  Team leaders(int root = 0) const {
    return {call,    nodes->seats[rank].node, nodes->count(),          nullptr,
            nullptr, nodes->leaders.data(),   nodes->seats[root].node, root};
  }
  // For the others. Once only.
  Team without(int absent) const {
    Team rest = *this;
    rest.rank -= rank > absent ? 1 : 0;
    --rest.size;
    rest.nodes = nullptr;
    rest.segment = nullptr;
    rest.gap = absent;
    return rest;
  }

  // The rank that lies `distance` ranks on, round the ring; the distance is within one turn either way.
  int neighbour(int distance) const {
    const int ahead = distance < 0 ? distance + size : distance;
    return ahead < size - rank ? rank + ahead : ahead - (size - rank);
  }
  // A member's rank in its group.
  int in_group(int member) const {
    if (member >= gap) ++member;
    if (member == replaced) return replacement;
    return members != nullptr ? members[member] : member;
  }
  protocol::Envelope envelope(int source) const { return {call->context, source, call->tag + tag_offset}; }
  netmod::Peer peer(int member) const {
    return (*(tag_offset == within_group ? call->group : call->peers))[in_group(member)];
  }
  runtime::VirtualConnection& vc(int member) const { return call->channel->vc(peer(member)); }

  // What a message to this rank itself would do. It does nothing if the data is in place.
  void copy(const Buffer& from, const Buffer& to) const {
    if (from.size != to.size) call->mismatched = true;
    if (same_place(from, to)) return;
    const std::size_t size = std::min(from.size, to.size);
    from.contiguous() ? to.unpack(0, size, from.base) : dtype::copy(from.slice(0, size), to);
  }

  Call* call;
  int rank, size;
  const Nodes* nodes = nullptr;       // Set if the team spans nodes, and some node has several of its ranks.
  ShmCollSegment* segment = nullptr;  // Set if the team is one node's ranks, and they share memory.
  const int* members = nullptr;
  int replaced = nobody, replacement = nobody, gap = nobody;
  TagOffset tag_offset = within_group;
};

namespace async {
void count_received(const pt2pt::Batch& batch);
}

// Messages among a team. `co_await` waits for all that are under way, and must come before this goes.
class Exchange : public pt2pt::Batch {
 public:
  explicit Exchange(const Team& team) : Batch(*team.call->channel), team_(team) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    team_.call->mismatched |= truncated || received_bytes != expected_;
    if (status != netmod::Status::ok) [[unlikely]]
      team_.call->status = status;
    if (channel.index == runtime::Channel::service_index) [[unlikely]]
      async::count_received(*this);
  }

  void send(int to, const Buffer& data) { Batch::send(team_.vc(to), team_.envelope(team_.call->rank), data); }
  void receive(int from, const Buffer& data) {
    expected_ += data.size;
    Batch::receive(team_.envelope(team_.in_group(from)), data);
  }

 private:
  const Team& team_;
  std::size_t expected_ = 0;
};

}  // namespace vb::coll
