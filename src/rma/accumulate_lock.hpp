// The lock of the CPUs that accumulate into one rank's memory. It lies in shared memory, and names its holder
// so that it can be taken from one that has died.
#pragma once

#include <atomic>
#include <cstdint>

namespace vb::rma {

class AccumulateLock {
 public:
  void lock() {
    if (std::uint64_t none = 0; own_name == 0 || !holder_.compare_exchange_strong(
                                                     none, own_name, std::memory_order_acquire)) [[unlikely]]
      contend();
  }
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  void contend();
  static inline constinit thread_local std::uint64_t own_name = 0;
  std::atomic<std::uint64_t> holder_{0};
};

}  // namespace vb::rma
