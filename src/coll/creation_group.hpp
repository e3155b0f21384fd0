// The exchanges that constructors are made of. They need no communicator, and take log2(members) rounds.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "comm/comm.hpp"
#include "dtype/buffer.hpp"
#include "runtime/task.hpp"

namespace vb::coll {

// The processes that take part in one construction, and what keeps its messages from all others.
struct CreationGroup {
  // All ranks of `comm`, for its next collective constructor. Both groups of an intercommunicator take part.
  explicit CreationGroup(comm::Comm& comm);
  CreationGroup(comm::Group& group, runtime::Channel& channel, comm::ContextId context, int tag);

  int size() const { return first->size() + (second ? second->size() : 0); }
  comm::Peer operator[](int index) const {
    return index < first->size() ? (*first)[index] : (*second)[index - first->size()];
  }
  // The member that many places on, round the ring.
  comm::Peer at_distance(Count distance) const {
    return (*this)[static_cast<int>((me + distance + size()) % size())];
  }

  Ref<comm::Group> first, second;  // In the same order on all members. `second` may be null.
  int me;
  runtime::Channel* channel;
  comm::ContextId context;
  int tag;
  comm::Construction under_way;
};

// What one process proposes for a new communicator, or what several have agreed on.
struct ContextProposal {
  static ContextProposal propose();
  // In any order and any number of times, the result is the same.
  void combine(const ContextProposal& other);
  runtime::Channel& channel() const;

  comm::ContextId context;
  std::uint32_t turn;      // Counts the proposals of whoever allocated `context`.
  std::uint16_t channels;  // How many every member has.
  std::uint16_t flags;     // The constructor's own; they are or-ed.
};

// What the tasks' references name must outlive them.

runtime::Task agree(const CreationGroup& team, ContextProposal& proposal);
runtime::Task broadcast(const CreationGroup& team, int root, dtype::Buffer data);
// `all` has a block for each member. It starts with this one's block first, and ends in the team's order.
runtime::Task gather_all(const CreationGroup& team, std::span<std::byte> all);
// With one process, which need not be a member.
runtime::Task swap(const CreationGroup& team, comm::Peer partner, dtype::Buffer out, dtype::Buffer in);

struct Edge {
  int to;  // An index in the team.
  std::array<int, 4> contents;
};
// Leaves every member with the edges addressed to it, in the same order on every run. They are passed
// along, so no member needs to know who writes to it, or holds anything for each member.
runtime::Task deliver(const CreationGroup& team, std::vector<Edge>& routed);

template <class T>
dtype::Buffer buffer_of(std::span<T> items) {
  return dtype::Buffer::raw(items.data(), items.size_bytes());
}
template <class T>
dtype::Buffer buffer_of_one(const T& value) {
  return buffer_of(bytes_of(value));
}

}  // namespace vb::coll
