#include "base/shared_copy.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/counter.hpp"
#include "base/lock.hpp"
#include "base/setting.hpp"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <x86intrin.h>
#endif

namespace vb {
namespace {

Counter streamed_bytes{Category::runtime, "shm_streamed_bytes",
                       "Bytes that were written to shared memory past the caches."};

enum Streaming : std::size_t { measured, always, never };
ChoiceSetting streaming{
    Category::runtime,
    "shm_streaming",
    {"auto", "on", "off"},
    "Whether long data for other ranks of the node is written past the caches. With auto, a rank now and "
    "then times both ways, and keeps the faster."};

}  // namespace

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  std::size_t at = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  copy_bytes(to, from, at);
  for (; at + cache_line <= size; at += cache_line) {
#pragma GCC unroll 4
    for (std::size_t part = 0; part < cache_line; part += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part), load<__m128i>(from + at + part));
  }
  copy_bytes(to + at, from + at, size - at);
  _mm_sfence();  // Release order does not cover streaming stores.
  streamed_bytes.add(size);
}
#else
void stream_bytes(std::byte* to, const std::byte* from, std::size_t size) { copy_bytes(to, from, size); }
#endif

CopyCost cost_since(std::chrono::steady_clock::time_point start, std::size_t size) {
  const std::uint64_t time = (std::chrono::steady_clock::now() - start) / std::chrono::nanoseconds(1);
  return std::clamp<std::uint64_t>(time * 1024 / size, 1, 1 << 24);
}

void CopyTuner::end_sample(Sample sample, std::size_t size) {
  full_fence();  // The time must include the stores that are still in the store buffer.
  record(sample, size, cost_since(started_, size));
}

void CopyTuner::record(Sample sample, std::size_t size, CopyCost cost) {
  write_costs_[sample] = cost;
  sample_size_ = size;
  samples_taken_ = sample + 1;
  if (sample != of_best) return;
  // A contest costs a slower copy, so they become rare while nothing changes.
  const bool has_changed = 2 * cost > 3 * at_last_contest_ || 3 * cost < 2 * at_last_contest_;
  if (has_changed) between_contests_ = 0;
  is_contest_ = last_ != Method::cached && (has_changed || --until_contest_ < 0);
  if (is_contest_) at_last_contest_ = cost;
}

CopyTuner::Plan CopyTuner::plan_trial(std::size_t size, ReadCosts& reader) {
  if (streaming.index() != measured) {
    best_ = streaming.index() == always ? Method::streaming : Method::cached;
    rival_ = best_ == Method::cached ? Method::streaming : Method::cached;
    end_trial(least_interval);
    return {best_, untimed};
  }
  if (samples_taken_ == 0) {
    for (std::atomic<CopyCost>& cost : reader) cost.store(0, std::memory_order_relaxed);
    return {best_, of_best};
  }
  if (samples_taken_ == 1 && is_contest_ && std::bit_width(size) == std::bit_width(sample_size_))
    return {rival_, of_rival};
  const CopyCost best = reader[of_best].load(std::memory_order_relaxed);
  const CopyCost rival = reader[of_rival].load(std::memory_order_relaxed);
  if (best != 0 && !is_contest_) {
    update_cost(write_costs_[of_best] + best);
    end_trial(interval_);
  } else if (best != 0 && rival != 0 && samples_taken_ == 2) {
    update_cost(write_costs_[of_best] + best);
    judge(write_costs_[of_best] + best, write_costs_[of_rival] + rival);
  } else if (++calls_waited_ == UINT8_MAX) {
    end_trial(interval_);
  }
  return {best_, untimed};
}

// An interrupt or a page fault can spoil any sample. So the cost rises only by steps.
void CopyTuner::update_cost(CopyCost cost) {
  cost_ = costs_seen_++ == 0 ? cost : std::min(cost, cost_ + cost_ / 4 + 1);
}

// For the same reason a rival must win clearly, and twice in a row.
void CopyTuner::judge(CopyCost best, CopyCost rival) {
  const bool wins = 8 * rival < 7 * best;
  until_contest_ = 0;
  if (wins && !std::exchange(rival_has_won_, true)) return end_trial(0);
  rival_has_won_ = false;
  if (wins) best_ = rival_;
  do {
    rival_ = rival_ == last_ ? Method::cached : static_cast<Method>(static_cast<int>(rival_) + 1);
  } while (rival_ == best_);
  until_contest_ = between_contests_;
  between_contests_ = std::min(2 * between_contests_ + 1, most_between_contests);
  end_trial(interval_);
}

void CopyTuner::end_trial(std::int64_t until_next) {
  samples_taken_ = calls_waited_ = 0;
  until_trial_ = until_next;
  interval_ = std::min(interval_ + least_interval / 2, most_interval);
}

}  // namespace vb
