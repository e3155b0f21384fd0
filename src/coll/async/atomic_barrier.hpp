// The nonblocking barriers of one communicator, counted by the adapter.
//
// One rank of each node adds 1 to a word at the first node, and the last to do so tells the others. No
// arrival wakes another process, so a node wakes twice however many there are, where dissemination takes log
// N.
#pragma once

#include <deque>

#include "coll/team.hpp"

namespace vb::coll::async {

class AtomicBarrier final : public Attachment {
 public:
  // Whether counting is the better way. Two nodes need just one signal each; among many, the last arrival
  // would have too many to tell.
  static bool suits(const Call& call);
  // For a task of the service channel.
  Task pass(Call& call);

 private:
  Task among(Team leaders);
  Task set_up(Team leaders);
  Task count(Team leaders);

  bool busy_ = false, agreed_ = false;
  std::deque<runtime::Event*> queued_;
  netmod::Remote counter_{};  // The address is 0 if some node has no atomics.
  std::uint64_t word_ = 0;    // Only the adapter touches it.
  std::shared_ptr<const netmod::MemoryRegion> region_;
};

}  // namespace vb::coll::async
