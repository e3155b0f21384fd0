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
  ~AtomicBarrier() override;

 private:
  struct Word;
  Task among(Team leaders);
  Task set_up(Team leaders);
  Task count(Team leaders);

  bool busy_ = false, agreed_ = false;
  std::deque<runtime::Event*> queued_;
  bool failed_ = false;       // A late addition may still come, so no other communicator may have the word.
  netmod::Remote counter_{};  // The address is 0 if some node has no atomics.
  std::uint64_t goal_ = 0;    // The word's value once all have entered the current barrier.
  std::uint64_t salt_ = 0;    // Added to `goal_`, it names a barrier among those of all communicators.
  Word* word_ = nullptr;      // Only at the first node.
};

}  // namespace vb::coll::async
