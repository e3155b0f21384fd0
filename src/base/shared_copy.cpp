#include "base/shared_copy.hpp"

#include <algorithm>
#include <array>

#include "base/counter.hpp"
#include "base/lock.hpp"
#include "base/setting.hpp"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <cpuid.h>
#include <x86intrin.h>

namespace vb {
namespace {

Counter streamed_bytes{Category::runtime, "shm_streamed_bytes",
                       "Bytes that were written to shared memory past the caches."};

}  // namespace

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

// This holds for AMD's family 1Ah (Zen 5), and not for the family before it.
const bool CacheDistance::overwrites_without_fetching = [] {
  std::array<unsigned, 4> words{};
  __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]);
  return (words[0] >> 8 & 0xf) + (words[0] >> 20 & 0xff) == 0x1a;
}();

std::uint64_t CacheDistance::ticks() {
  _mm_lfence();
  const std::uint64_t now = __rdtsc();
  _mm_lfence();
  return now;
}

// The time of a load from memory, in ticks: the least of this thread's first 64 trials.
std::uint64_t CacheDistance::memory_time() {
  // Nothing else may share its line, nor the one that is fetched with it.
  struct alignas(2 * cache_line) {
    std::atomic<char> word{0};
  } line;
  static constinit thread_local std::uint64_t least = UINT32_MAX, trials = 0;
  for (int i = 0; i < 4 && trials < 64; ++i, ++trials) {
    _mm_clflush(&line);
    _mm_mfence();
    const std::uint64_t start = ticks();
    line.word.load(std::memory_order_relaxed);
    least = std::min(least, ticks() - start);
  }
  return least;
}

}  // namespace vb
#else
void vb::stream_bytes(std::byte* to, const std::byte* from, std::size_t size) { copy_bytes(to, from, size); }
const bool vb::CacheDistance::overwrites_without_fetching = false;
std::uint64_t vb::CacheDistance::ticks() { return 0; }
std::uint64_t vb::CacheDistance::memory_time() { return 1; }
#endif

namespace vb {
namespace {

enum Streaming : std::size_t { measured, always, never };
ChoiceSetting streaming{
    Category::runtime,
    "shm_streaming",
    {"auto", "on", "off"},
    "Whether long data for other ranks of the node is written past the caches. By itself, a "
    "rank does so while their caches are about as far from it as memory."};

}  // namespace

void CacheDistance::sample(bool from_reader, std::uint64_t time) {
  written_ = 0;
  if (streaming.index() != measured) {
    score_ = streaming.index() == always ? top_score : 0;
  } else if (from_reader) {
    score_ = std::clamp(score_ + (5 * time > 4 * memory_time() ? 1 : -1), 0, top_score);
  }
}

}  // namespace vb
