// An ordered set of processes. Immutable; evenly spaced ones take constant memory.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "comm/session.hpp"
#include "netmod/netmod.hpp"

namespace vb::comm {

using netmod::Peer;

class Group : public Object {
 public:
  static constexpr Kind object_kind = Kind::group;
  Group(Peer first, int stride, int size, Handle predefined = 0)
      : Object(object_kind, predefined), first_(first), stride_(stride), size_(size) {}
  explicit Group(std::vector<Peer> members);

  int size() const { return size_; }
  Peer operator[](int rank) const {
    return members_.empty() ? first_ + static_cast<Peer>(stride_ * rank)
                            : members_[static_cast<std::size_t>(rank)];
  }
  // Returns MPI_UNDEFINED for a process that is not a member.
  int rank_of(Peer peer) const;
  bool contains(Peer peer) const { return rank_of(peer) >= 0; }
  std::vector<Peer> members() const;
  // Whether a member belongs to another job.
  bool has_remote_job_peers() const;

  // A group of the same session. Without members it is MPI_GROUP_EMPTY.
  Ref<Group> derive(std::vector<Peer> members) const;
  // The same for `count` ranks of this group, `stride` apart.
  Ref<Group> slice(int first, int stride, int count) const;

  Ref<Session> session;  // Null in the world model.

 private:
  Peer first_ = 0;
  int stride_ = 1;
  int size_ = 0;
  std::vector<Peer> members_;  // Empty if evenly spaced.
  // The rest is for a group that lists its members.
  Peer highest_ = 0;
  int own_rank_ = 0;    // This process's, or MPI_UNDEFINED.
  bool rising_ = true;  // Whether `members_` is sorted.
  // If it is not, the ranks in rising order of their peers. Most programs only ever look for their own rank,
  // so this is made at the first search for another.
  mutable std::vector<int> by_peer_;
  mutable std::once_flag indexed_;
};

Group& empty_group();

// MPI_IDENT, MPI_SIMILAR or MPI_UNEQUAL.
int compare(const Group& first, const Group& second);

// The standard's constructors. They throw for a rank that is out of range or named twice.
using RankRanges = std::span<const int[3]>;
Ref<Group> include(const Group& group, std::span<const int> ranks);
Ref<Group> exclude(const Group& group, std::span<const int> ranks);
Ref<Group> include(const Group& group, RankRanges ranges);
Ref<Group> exclude(const Group& group, RankRanges ranges);
Ref<Group> unite(const Group& first, const Group& second);
Ref<Group> intersect(const Group& first, const Group& second);
Ref<Group> subtract(const Group& first, const Group& second);
void check_rank(const Group& group, Count rank);

}  // namespace vb::comm
