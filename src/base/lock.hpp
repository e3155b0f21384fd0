// Locks that cost one branch until the application asks for threads.
#pragma once

#include <sched.h>
#include <sys/random.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "base/assert.hpp"

namespace vb {

// The build asks the system for it (cmake/dependencies.cmake).
inline constexpr std::size_t cache_line = VERBENA_CACHE_LINE;

inline constinit std::atomic<bool> threads_enabled{false};
// Whether several of the application's threads may be inside the library at once.
inline bool threaded() { return threads_enabled.load(std::memory_order_relaxed); }

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Keeps this thread's earlier stores ahead of its later loads.
inline void full_fence() {
#if !defined(__SANITIZE_THREAD__)  // ThreadSanitizer does not support fences.
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

inline void prefetch_for_write(const void* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));  // The builtin needs a -m flag to emit it.
#else
  __builtin_prefetch(line, 1);
#endif
}

// For short sections. It yields, since the holder may be waiting for this core.
class SpinLock {
 public:
  bool try_lock() {
    if (held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire))
      return false;
    set_held_by_this_thread(true);
    return true;
  }
  void lock() {
    VB_ASSERT(!held_by_this_thread());
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      contend();
    set_held_by_this_thread(true);
  }
  void unlock() {
    VB_ASSERT(held_by_this_thread());
    clear();
  }
  // Only for VB_ASSERT: a release build does not record the holder.
  bool held_by_this_thread() const;

 private:
  friend class BiasedLock;
  bool held() const { return held_.load(std::memory_order_acquire); }
  void set() {
    held_.store(true, std::memory_order_relaxed);
    set_held_by_this_thread(true);
  }
  void clear() {
    set_held_by_this_thread(false);
    held_.store(false, std::memory_order_release);
  }
  [[gnu::noinline]] void contend() {
    for (unsigned tries = 0; !try_lock(); ++tries) {
      if (tries < 64) {
        cpu_relax();
      } else {
        sched_yield();
      }
    }
  }
  std::atomic<bool> held_{false};
#ifdef VERBENA_ASSERTIONS
  // It is random, because a lock may lie in memory that several processes share, and threads of two processes
  // can have the same address and, in containers, the same id.
  static std::uint64_t thread_identity() {
    static constinit thread_local std::uint64_t identity = 0;
    while (identity == 0 && getrandom(&identity, sizeof identity, 0) < 0) continue;
    return identity;
  }
  void set_held_by_this_thread(bool held) {
    holder_.store(held ? thread_identity() : 0, std::memory_order_relaxed);
  }
  std::atomic<std::uint64_t> holder_{0};
#else
  static void set_held_by_this_thread(bool /*held*/) {}
#endif
};

inline bool SpinLock::held_by_this_thread() const {
#ifdef VERBENA_ASSERTIONS
  return holder_.load(std::memory_order_relaxed) == thread_identity();
#else
  return false;
#endif
}

// Holds `lock` for a scope if `needed`.
class [[nodiscard]] Guard {
 public:
  explicit Guard(SpinLock& lock, bool needed = threaded()) : lock_(needed ? &lock : nullptr) {
    if (needed) lock.lock();
  }
  Guard(SpinLock& lock, std::adopt_lock_t /*held*/) : lock_(&lock) {}
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    if (lock_ != nullptr) lock_->unlock();
  }

 private:
  SpinLock* lock_;
};

}  // namespace vb
