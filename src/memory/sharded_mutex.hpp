// A mutex for data that many threads read and few change. A reader locks only its own thread's shard, so
// readers neither wait for each other nor share a cache line. A writer locks every shard.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/lock.hpp"

namespace vb::memory {

class ShardedMutex {
 public:
  void lock() {
    for (Shard& shard : shards_) shard.mutex.lock();
  }
  void unlock() {
    for (Shard& shard : shards_) shard.mutex.unlock();
  }
  std::mutex& for_reading() {
    static constinit std::atomic<unsigned> threads{0};
    static thread_local const unsigned index = threads++ % shard_count;
    return shards_[index].mutex;
  }

 private:
  static constexpr unsigned shard_count = 16;  // Further threads share them.
  struct alignas(cache_line) Shard {
    std::mutex mutex;
  };
  std::array<Shard, shard_count> shards_;
};

}  // namespace vb::memory
