// The nonblocking barriers of one communicator, counted by the adapter.
//
// One rank of each node adds 1 to a word at the first node, and the last to do so tells the others. No
// arrival wakes another process, so a node wakes twice however many there are, where dissemination wakes it
// in every round.
#pragma once

#include <deque>

#include "coll/team.hpp"

namespace vb::coll::async {

class AtomicBarrier final : public Attachment {
 public:
  // Runs one barrier, on the service channel. The call must span nodes, and an RDMA netmod must be open.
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
