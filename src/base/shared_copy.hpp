// Copying into shared memory that another core will read next.
//
// An ordinary store must first take its cache line from the core that read it last. If that core is no nearer
// than memory, as across chiplets or sockets, non-temporal (streaming) stores are three times as fast;
// otherwise they are three times as slow. A hypervisor hides the cores' placement and may change it, so the
// distance is measured.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace vb {

// memcpy with non-temporal stores. A store with release order that follows it publishes the data.
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size);

// How far away the readers of some shared memory are.
class CacheDistance {
 public:
  // Whether to stream `size` bytes that are about to be written. Now and then it calls `read`, which loads a
  // word that a reader keeps writing, and returns whether that has changed since its last load.
  template <class Read>
  bool calls_for_streaming(std::size_t size, Read read) {
    if (size < least_streamed) return false;
    if ((written_ += size + cost_of_a_copy) >= between_samples) [[unlikely]] {
      const std::uint64_t start = ticks();
      const bool changed = read();
      sample(changed, ticks() - start);
    }
    return far();
  }
  // Whether overwriting lines that a reader still caches costs nothing extra. If so, reusing a few buffers is
  // best, because it leaves more of the last-level cache to the application.
  bool makes_reuse_cheap() const { return overwrites_without_fetching && !far(); }

 private:
  static constexpr std::size_t least_streamed = 1024, cost_of_a_copy = 4096, between_samples = 256 << 10;
  static constexpr int top_score = 3;
  static const bool overwrites_without_fetching;
  bool far() const { return score_ > top_score / 2; }
  // The time of a load tells something only if its line came from the reader.
  void sample(bool from_reader, std::uint64_t time);
  static std::uint64_t ticks();
  static std::uint64_t memory_time();

  std::size_t written_ = between_samples;
  int score_ = 0;  // Rises with each far sample, and falls with each near one.
};

}  // namespace vb
