// Locks that cost one branch until the application asks for threads.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>

namespace vb {

inline constexpr std::size_t cache_line = 64;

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

// For short sections. It yields, since the holder may be waiting for this core.
class SpinLock {
 public:
  bool try_lock() {
    return !held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire);
  }
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      contend();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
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
};

// Holds `lock` for a scope if `needed`.
class [[nodiscard]] Guard {
 public:
  explicit Guard(SpinLock& lock, bool needed = threaded()) : lock_(needed ? &lock : nullptr) {
    if (needed) lock.lock();
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    if (lock_ != nullptr) lock_->unlock();
  }

 private:
  SpinLock* lock_;
};

}  // namespace vb
