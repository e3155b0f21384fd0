// The collective steps that communicator constructors are made of. They run the ordinary algorithms among
// processes that may have no communicator in common, and take log2(members) rounds.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "comm/comm.hpp"
#include "dtype/buffer.hpp"
#include "runtime/task.hpp"

namespace vb::coll {

// The processes that take part in one construction, and the context and tag of its messages.
struct CreationGroup {
  // All ranks of `comm`, for its next collective constructor. Both groups of an intercommunicator take part.
  explicit CreationGroup(comm::Comm& comm);
  CreationGroup(comm::Group& group, runtime::Channel& channel, comm::ContextId context, int tag);

  int size() const { return first->size() + (second ? second->size() : 0); }
  comm::Peer operator[](int index) const {
    return index < first->size() ? (*first)[index] : (*second)[index - first->size()];
  }

  Ref<comm::Group> first, second;  // In the same order on all members. `second` may be null.
  int me;                          // This process's index among the members.
  runtime::Channel* channel;
  comm::ContextId context;
  int tag;
  comm::Construction under_way;
};

// What one process proposes for a new communicator, or what several have agreed on.
struct ContextProposal {
  static ContextProposal propose();
  // This is commutative, associative and idempotent, as dissemination requires.
  void combine(const ContextProposal& other);
  runtime::Channel& channel() const;

  comm::ContextId context;
  std::uint32_t sequence;  // How many proposals the allocator of `context` had made. It picks the channel.
  std::uint16_t channels;  // The number of channels that every member has.
  std::uint16_t flags;     // For the constructor's own use. They are combined by bitwise or.
};

// Whatever these tasks take by reference must outlive them. They throw if a message fails.

// Leaves every member with the combination of all proposals.
runtime::Task agree(const CreationGroup& members, ContextProposal& proposal);
runtime::Task broadcast(const CreationGroup& members, int root, dtype::Buffer data);
// An allgather in place: `all` has a block for each member, and each has filled in its own.
runtime::Task gather_all(const CreationGroup& members, std::span<std::byte> all);
// Exchanges data with one process, which need not be a member.
runtime::Task sendrecv(const CreationGroup& members, comm::Peer partner, dtype::Buffer out, dtype::Buffer in);
// Stands in for that after a failure, and makes the partner's fail too. It throws.
runtime::Task refuse(const CreationGroup& members, comm::Peer partner);

// An edge of a distributed graph, on its way to one of its ends.
struct Edge {
  int to;         // The member that is to get it.
  int stated_by;  // The rank that passed it to MPI_Dist_graph_create.
  int source, destination, weight;
};
// Leaves every member with the edges addressed to it, in the same order on every run. Other members forward
// them, so no member needs to know who sends to it, or holds an array as long as the group.
runtime::Task deliver(const CreationGroup& members, std::vector<Edge>& edges);

template <class T>
dtype::Buffer buffer_of(std::span<T> items) {
  return dtype::Buffer::raw(items.data(), items.size_bytes());
}
template <class T>
dtype::Buffer buffer_of_one(const T& value) {
  return buffer_of(bytes_of(value));
}

}  // namespace vb::coll
