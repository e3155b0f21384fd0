// Copying into shared memory that another core will read next.
//
// An ordinary store must first take its line from the cache of the last reader. If that is no nearer than
// memory, as across chiplets or sockets, streaming stores are three times as fast; otherwise they are three
// times as slow. A hypervisor hides which it is and changes it at will, so the distance is measured.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace vb {

// memcpy past the caches. A store with release order that follows it publishes the data.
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
  // Whether lines that a reader still holds are as quick to overwrite as any. If so, fewer of them leave more
  // of the last cache to the application's buffers.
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
