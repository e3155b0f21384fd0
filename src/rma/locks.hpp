// Locks at a target, made of atomics on its control words. A wait for one throws if the target has failed, or
// once the context id of the window's communicator is cancelled. The lock is then not held.
#pragma once

#include <cstdint>

#include "rma/target.hpp"

namespace vb::rma {

// Waits until the lock of MPI_Win_lock is held. Without contention that takes one atomic.
void acquire(Target& target, LockType type);
// The release takes effect after this origin's puts and accumulates, but its gets must have finished before
// the call. `Target::wait` waits for it. If no lock is held, this only starts a flush.
void start_release(Target& target);

// A first-come, first-served lock, held for a scope. Its release is not waited for.
class TicketLock {
 public:
  TicketLock(Target& target, Word queue);
  TicketLock(const TicketLock&) = delete;
  TicketLock& operator=(const TicketLock&) = delete;
  ~TicketLock() { release(); }

 private:
  bool wait_for_turn();
  bool clear_void_tickets();
  void release();

  Target& target_;
  Word queue_;
  std::uint32_t ticket_ = 0;
};

}  // namespace vb::rma
