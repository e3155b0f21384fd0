// Locks at a target, made of atomics on its control words.
#pragma once

#include "rma/target.hpp"

namespace vb::rma {

// Waits until the lock is held. Without contention that takes one atomic.
void acquire(Target& target, Target::LockType hold);
// The release follows the origin's puts and accumulates; its gets must have finished. It is done once the
// target has been waited for.
void start_release(Target& target);

// A first-come, first-served lock, held for a scope. Its release is not waited for.
class TicketLock {
 public:
  TicketLock(Target& target, Word queue);
  TicketLock(const TicketLock&) = delete;
  TicketLock& operator=(const TicketLock&) = delete;
  ~TicketLock();

 private:
  Target& target_;
  Word queue_;
  std::uint32_t ticket_;
};

}  // namespace vb::rma
