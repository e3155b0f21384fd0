// An ordered set of processes. Immutable; evenly spaced ones take constant memory.
#pragma once

#include <vector>

#include "base/object.hpp"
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
  // MPI_UNDEFINED for a stranger.
  int rank_of(Peer peer) const;

 private:
  Peer first_ = 0;
  int stride_ = 1;
  int size_ = 0;
  std::vector<Peer> members_;  // Empty if evenly spaced.
};

}  // namespace vb::comm
