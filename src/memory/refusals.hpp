// Remembers the areas that could not be watched, so that /proc/self/maps is not read again for each message.
// No event says when such an area is replaced, so it is examined again after twice as many lookups each time.
// An outdated record costs registrations, and never moves wrong data. Any thread may call this.
#pragma once

#include <map>

#include "memory/map.hpp"
#include "memory/sharded_mutex.hpp"

namespace vb::memory {

class Refusals {
 public:
  // Whether the pages should be refused unexamined. A true answer counts as a lookup.
  bool skips(Pages pages);
  void add(Pages area);
  void remove(Pages pages);

 private:
  struct Refusal {
    std::uintptr_t start = 0;
    unsigned examinations = 0;
    std::atomic<int> skips_left{0};
  };
  void erase(Pages pages);

  ShardedMutex mutex_;
  std::map<std::uintptr_t, Refusal> by_end_;  // No two overlap.
};

}  // namespace vb::memory
