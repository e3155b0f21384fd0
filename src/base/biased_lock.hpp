// A lock that one thread, its owner, takes with a plain store and a load. Another thread borrows it at the
// price of a membarrier(2), which stands in for the fence that the owner leaves out.
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.hpp"

namespace vb {

class BiasedLock {
 public:
  // Call this once before any `try_borrow`. If it returns false, `try_borrow` is only for unbiased locks.
  static bool enable_borrowing() {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
  }
  // Makes it an ordinary lock, for any number of threads. The owner must not be holding it.
  void remove_bias() { sharers_.fetch_or(for_good); }

  [[gnu::always_inline]] Guard guard() {
    if (enter_as_owner()) [[likely]]
      return {owner_, std::adopt_lock};
    shared_.lock();
    return {shared_, std::adopt_lock};
  }
  // It calls no function, so that a fast path has no registers to save.
  [[gnu::always_inline]] bool try_lock() { return enter_as_owner() || shared_.try_lock(); }
  // Ends a `try_lock`. Clearing both flags is cheaper than remembering which was set.
  [[gnu::always_inline]] void unlock() {
    VB_ASSERT(held_by_this_thread());
    shared_.clear();
    owner_.clear();
  }

  // For one thread besides the owner. Runs `work` with the lock held, unless it is taken.
  bool try_borrow(auto work) {
    if (owner_.held()) return false;
    if (sharers_.fetch_or(borrower) == 0) syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0);
    // By now the owner has either made its flag visible, or will see `sharers_` and wait for `shared_`.
    const bool taken = !owner_.held() && shared_.try_lock();
    if (taken) {
      const Guard guard(shared_, std::adopt_lock);
      work();
    }
    sharers_.fetch_and(for_good);
    return taken;
  }

  bool held_by_this_thread() const { return owner_.held_by_this_thread() || shared_.held_by_this_thread(); }

 private:
  static constexpr std::uint8_t for_good = 1, borrower = 2;

  [[gnu::always_inline]] bool enter_as_owner() {
    VB_ASSERT(!held_by_this_thread());
    owner_.set();
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (sharers_.load(std::memory_order_acquire) == 0) [[likely]]
      return true;
    owner_.clear();
    return false;
  }

  SpinLock owner_, shared_;
  std::atomic<std::uint8_t> sharers_{0};  // Unless it is 0, the owner too takes `shared_`.
};

}  // namespace vb
