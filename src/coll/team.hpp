// A team, as in UCC and OpenSHMEM, is the ranks that take part in an algorithm, and how they reach each
// other. An algorithm knows nothing else of the job, so it runs alike on a communicator, on one node of it,
// on the nodes' leaders, and in a simulation.
#pragma once

#include <algorithm>
#include <limits>

#include "base/assert.hpp"
#include "coll/nodes.hpp"
#include "coll/parts.hpp"
#include "comm/comm.hpp"
#include "pt2pt/batch.hpp"

namespace vb::coll {

using runtime::Task;

class ShmCollSegment;
struct StageSeries;
struct CreationGroup;

// Added to a call's tag, to keep the kinds of message in one call apart. For example, both groups of an
// intercommunicator number their ranks from 0, so the source alone does not tell local from remote.
enum TagOffset : int { within_group, between_groups, sparse_data, barrier_release, tags_per_call = 4 };

// One collective call on one rank.
struct Call {
  runtime::Channel* channel;
  const comm::Group* group;
  const comm::Group* peers;  // The remote group if there is one, else `group`.
  comm::ContextId context;
  int tag;
  int rank;
  const Nodes* nodes = nullptr;             // Null on one node.
  ShmCollSegment* segment = nullptr;        // Of this rank's node, if the call may use it.
  ScratchPool* scratch = nullptr;           // Set for a persistent call that runs in the background.
  const CreationGroup* creation = nullptr;  // Set if the call is a step of a communicator constructor.
  bool blocks = false;                      // Whether the caller waits for the call's end.
  StageSeries* stages = nullptr;            // For NodeStages, until the call has chosen its first algorithm.
  // These two errors are reported only at the end, so that this rank does its part and no other hangs.
  bool mismatched = false;                     // Whether the ranks disagree about a size.
  netmod::Status status = netmod::Status::ok;  // That of the last exchange that failed.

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
  static constexpr int no_rank = std::numeric_limits<int>::max();

  // The call's own group.
  static Team of(Call& call) {
    const int size = call.group->size();
    if (call.nodes == nullptr) return {&call, call.rank, size, nullptr, call.segment};
    return {&call, call.rank, size, call.nodes->count() < size ? call.nodes : nullptr};
  }
  // The same, but `nodes` is set even if each rank is alone on its node.
  static Team by_nodes(Call& call) {
    Team team = of(call);
    team.nodes = call.nodes;
    return team;
  }
  // The group that the call's rank arguments refer to. If that is a remote group, `rank` is `no_rank`.
  static Team peers_of(Call& call) {
    if (!call.inter()) return of(call);
    return {.call = &call, .rank = no_rank, .size = call.peers->size(), .tag_offset = between_groups};
  }

  // The ranks of this rank's node. This and the next two need `nodes`. A node's leader is its lowest rank,
  // except that `root` leads its own node, which saves a copy.
  Team node() const {
    VB_ASSERT(nodes != nullptr);
    const auto local_size = static_cast<int>(nodes->local.size());
    return {call, nodes->rank_in_node(rank), local_size, nullptr, call->segment, nodes->local.data()};
  }
  // The rank in `node()` of this node's leader.
  int leader_in_node(int root = 0) const { return nodes->rank_in_node(root); }
  // One leader for each node. Only a leader may use the result.
  Team leaders(int root = 0) const {
    const int home = root == 0 ? 0 : nodes->node_of(root);
    return {call, nodes->own, nodes->count(), nullptr, nullptr, nodes->leaders.data(), home, root};
  }
  // The team less one member, for the remaining ranks to use. A team records only one excluded member, so the
  // result cannot lose another.
  Team without(int absent) const {
    VB_ASSERT(rank != absent && excluded == no_rank);
    Team rest = *this;
    rest.rank -= rank > absent ? 1 : 0;
    --rest.size;
    rest.nodes = nullptr;
    rest.segment = nullptr;
    rest.excluded = absent;
    return rest;
  }

  // (rank + distance) modulo size, for a distance from -size to size. It avoids division and overflow.
  int neighbour(int distance) const {
    const int ahead = distance < 0 ? distance + size : distance;
    return ahead < size - rank ? rank + ahead : ahead - (size - rank);
  }
  // Twice the distance, but at most `size`, so that it cannot overflow.
  int doubled(int distance) const { return distance + std::min(distance, size - distance); }
  // A member's rank in its group.
  int in_group(int member) const {
    if (member >= excluded) ++member;
    if (member == replaced) return replacement;
    return members != nullptr ? members[member] : member;
  }
  protocol::Envelope envelope(int source) const { return {call->context, source, call->tag + tag_offset}; }
  netmod::Peer peer(int member) const {
    return (*(tag_offset == within_group ? call->group : call->peers))[in_group(member)];
  }
  runtime::VirtualConnection& vc(int member) const { return call->channel->vc(peer(member)); }

  // Stands in for a message from this rank to itself, and so checks the sizes too. Data in place is not
  // copied.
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
  const int* members = nullptr;       // Each member's rank in the group. Null if the two are equal.
  int replaced = no_rank, replacement = no_rank;  // Overrides one entry of `members`, for a root that leads.
  int excluded = no_rank;                         // The member that `without` has left out.
  TagOffset tag_offset = within_group;
};

namespace async {
void count_received(const pt2pt::Batch& batch);
}

// Messages among a team. `co_await` waits for all that are under way, and must come before the destructor,
// which records any error in the call.
class Exchange : public pt2pt::Batch {
 public:
  explicit Exchange(const Team& team) : Batch(*team.call->channel), team_(team) {
    status = team.call->status;
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    team_.call->mismatched |= truncated || received_bytes != expected_;
    if (status != netmod::Status::ok) [[unlikely]]
      team_.call->status = status;
    if (channel.index == runtime::Channel::service_index) [[unlikely]]
      async::count_received(*this);
  }

  void send(int to, const Buffer& data) {
    if (team_.call->creation != nullptr) [[unlikely]]
      return send_to_process(process_of(to), data);
    forward(team_.vc(to), team_.envelope(team_.call->rank), data);
  }
  void receive(int from, const Buffer& data) {
    if (team_.call->creation != nullptr) [[unlikely]]
      return receive_from_process(process_of(from), data);
    expected_ += data.size;
    Batch::receive(team_.envelope(team_.in_group(from)), data);
  }

  // A constructor's messages name their sender by its process, not by its rank. Constructions over different
  // groups can share a context and a tag, and a rank means another process in each of them.
  void send_to_process(netmod::Peer peer, const Buffer& data);
  void receive_from_process(netmod::Peer peer, const Buffer& data);

 private:
  netmod::Peer process_of(int member) const;

  const Team& team_;
  std::size_t expected_ = 0;
};

}  // namespace vb::coll
