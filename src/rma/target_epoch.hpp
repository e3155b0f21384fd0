// One target's part in the origin's access epoch: whether it may be accessed, and which lock is held there.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "base/assert.hpp"

namespace vb::rma {

enum class LockType : std::uint8_t { none, shared, exclusive };

// Epochs drives a target from closed, through opening while its lock is being acquired, to open, and back.
// - A lock is recorded only while the target is opening, and is given up before the target closes.
// - The two open_ limits are 0 unless the target is open. So one comparison tells a quick access both that
//   the epoch allows it and that its displacement is in range.
// Any thread may read the state. One that finds it open also sees the lock that was recorded before.
class TargetEpoch {
 public:
  enum class State : std::uint8_t { closed, opening, open };

  // The arguments are the values of the two limits while the target is open.
  TargetEpoch(std::uint64_t displacements, std::uint64_t atomic_displacements)
      : displacements_(displacements), atomic_displacements_(atomic_displacements) {
    VB_ASSERT(atomic_displacements <= displacements);
  }

  State state() const { return state_.load(std::memory_order_acquire); }
  bool is_open() const { return state() == State::open; }
  // The displacements below this one lie in the window.
  std::uint64_t open_displacements() const { return open_displacements_.load(std::memory_order_acquire); }
  // At those below this one, a 64-bit atomic fits the window and may be posted without the channel's guard.
  std::uint64_t open_atomic_displacements() const {
    return open_atomic_displacements_.load(std::memory_order_acquire);
  }

  void begin_opening() {
    VB_ASSERT(state() == State::closed);
    state_.store(State::opening, std::memory_order_release);
  }
  void open() {
    VB_ASSERT(!is_open());
    publish(State::open, displacements_, atomic_displacements_);
  }
  void close() {
    VB_ASSERT(state() != State::closed && lock_ == LockType::none);
    publish(State::closed, 0, 0);
  }

  // It is `none` in an active-target epoch, and under MPI_MODE_NOCHECK.
  LockType lock() const { return lock_; }
  void record_lock(LockType type) {
    VB_ASSERT(state() == State::opening && lock_ == LockType::none);
    lock_ = type;
  }
  // Returns the lock that the caller now has to release.
  LockType give_up_lock() { return std::exchange(lock_, LockType::none); }

 private:
  void publish(State state, std::uint64_t displacements, std::uint64_t atomic_displacements) {
    open_displacements_.store(displacements, std::memory_order_release);
    open_atomic_displacements_.store(atomic_displacements, std::memory_order_release);
    state_.store(state, std::memory_order_release);
  }

  const std::uint64_t displacements_, atomic_displacements_;
  std::atomic<std::uint64_t> open_displacements_{0}, open_atomic_displacements_{0};
  std::atomic<State> state_{State::closed};
  LockType lock_ = LockType::none;
};

}  // namespace vb::rma
