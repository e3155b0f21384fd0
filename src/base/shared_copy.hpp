// Copying into shared memory that another core will read next.
//
// An ordinary store must first take its cache line from the core that read it last. Across chiplets or
// sockets, non-temporal (streaming) stores can be three times as fast; within one cache they are three times
// as slow. No description of the machine tells which case holds, so the writer now and then writes two pieces
// of real data in two ways, and both ends time their copies.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/bytes.hpp"

namespace vb {

// memcpy with non-temporal stores. A store with release order that follows it publishes the data.
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size);

// The cost of a copy is in nanoseconds for each KiB. It is never 0, which stands for unknown.
using CopyCost = std::uint32_t;
CopyCost cost_since(std::chrono::steady_clock::time_point start, std::size_t size);

// One writer's choice of how to copy.
class CopyTuner {
 public:
  enum class Method : std::uint8_t {
    cached,     // Ordinary stores, to memory that the reader has not touched for long.
    streaming,  // Non-temporal stores.
    reused,     // Ordinary stores, to memory that was in use a moment ago and so is still in some cache.
  };
  // A trial times one copy by the best method so far. If it is a contest, it times one by a rival too.
  enum Sample : std::uint8_t { of_best, of_rival, untimed };
  // In shared memory. The reader stores there what each sample has cost it.
  using ReadCosts = std::array<std::atomic<CopyCost>, 2>;
  struct Plan {
    Method method;
    Sample sample;
  };
  static constexpr std::size_t least_size = 1024;  // Shorter copies are not worth a choice.

  // The writer can use the methods up to `last`. With only one, the tuner just keeps its cost.
  explicit CopyTuner(Method last) : last_(last) {}
  // For the next copy, which the writer need not make.
  Plan plan(std::size_t size, ReadCosts& reader) {
    if ((until_trial_ -= static_cast<std::int64_t>(size + cost_of_a_call)) > 0) [[likely]]
      return {best_, untimed};
    return plan_trial(size, reader);
  }
  // These two enclose a timed copy, and come before the reader is told of it.
  void start_sample() { started_ = std::chrono::steady_clock::now(); }
  void end_sample(Sample sample, std::size_t size);
  // The same, with a cost that the caller has measured.
  void record(Sample sample, std::size_t size, CopyCost cost);
  Method best() const { return best_; }
  // Of writing and reading by the best method. The first samples include page faults, and do not count.
  CopyCost cost() const { return costs_seen_ > 4 ? cost_ : 0; }

 private:
  static constexpr std::int64_t cost_of_a_call = 4096, least_interval = 64 << 10, most_interval = 512 << 10;
  static constexpr int most_between_contests = 16;
  Plan plan_trial(std::size_t size, ReadCosts& reader);
  void update_cost(CopyCost cost);
  void judge(CopyCost best, CopyCost rival);
  void end_trial(std::int64_t until_next);

  std::int64_t until_trial_ = 0, interval_ = least_interval;  // In bytes.
  const Method last_;
  Method best_ = Method::cached, rival_ = Method::streaming;
  std::uint8_t samples_taken_ = 0, calls_waited_ = 0;
  bool rival_has_won_ = false, is_contest_ = false;
  int until_contest_ = 0, between_contests_ = 0;  // In trials.
  CopyCost at_last_contest_ = 0;                  // What writing by the best method cost then.
  std::size_t sample_size_ = 0;
  std::array<CopyCost, 2> write_costs_{};
  CopyCost cost_ = 0;
  std::uint64_t costs_seen_ = 0;
  std::chrono::steady_clock::time_point started_;
};

}  // namespace vb
