// A loop of ordinary stores must first take each line from the cache of its last reader. If the two cores
// share no cache, that takes longer than sending the data through memory with streaming stores; if they do,
// memory is far slower. A hypervisor hides which it is and changes it at will, so each thread keeps timing
// both ways.
#include "base/shared_copy.hpp"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <emmintrin.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "base/lock.hpp"

namespace vb {
namespace {

void stream(std::byte* to, const std::byte* from, std::size_t size) {
  std::size_t at = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  std::memcpy(to, from, at);
  for (; at + cache_line <= size; at += cache_line) {
#pragma GCC unroll 4
    for (std::size_t part = 0; part < cache_line; part += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + part), load<__m128i>(from + at + part));
  }
  std::memcpy(to + at, from + at, size - at);
  _mm_sfence();  // Release order does not cover streaming stores.
}

void store(std::byte* to, const std::byte* from, std::size_t size) { copy_bytes(to, from, size); }

// The last three timings, in nanoseconds a byte. Their least ignores page faults and preemption, and is 0
// until there are three.
struct Timings {
  float least() const { return std::min({recent[0], recent[1], recent[2]}); }
  void take(auto copy, std::byte* to, const std::byte* from, std::size_t size) {
    const auto start = std::chrono::steady_clock::now();
    copy(to, from, size);
    const std::chrono::duration<float, std::nano> time = std::chrono::steady_clock::now() - start;
    recent = {time.count() / static_cast<float>(size), recent[0], recent[1]};
  }
  std::array<float, 3> recent{};
};

struct Habit {
  Timings stored{}, streamed{};
  unsigned copies = 0, left_to_stream = 0;
};
constinit thread_local Habit habit;

// A prime, so that trials do not keep falling on the same step of a loop.
constexpr unsigned period = 61;
// Stores to lines that were last streamed are slow wherever the reader is, so a trial then would only confirm
// the habit. Streaming therefore lapses after this many copies, and has to win three new trials.
constexpr unsigned spell = 8192;

}  // namespace

bool stage_for_shared() { return habit.left_to_stream > 0 || ++habit.copies >= period; }

void copy_long_to_shared(std::byte* to, const std::byte* from, std::size_t size) {
  if (habit.left_to_stream > 0) {
    --habit.left_to_stream;
    return stream(to, from, size);
  }
  if (++habit.copies < period) return store(to, from, size);
  habit.copies = 0;
  const std::size_t trial = std::min<std::size_t>(size / 2, 8192);
  habit.stored.take(store, to, from, trial);
  habit.streamed.take(stream, to + trial, from + trial, trial);
  // Streaming also slows the reader, so it has to win clearly.
  if (habit.stored.least() > 2 * habit.streamed.least()) habit = {.left_to_stream = spell};
  store(to + 2 * trial, from + 2 * trial, size - 2 * trial);
}

}  // namespace vb
#else
bool vb::stage_for_shared() { return false; }

void vb::copy_long_to_shared(std::byte* to, const std::byte* from, std::size_t size) {
  std::memcpy(to, from, size);
}
#endif
