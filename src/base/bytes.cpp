#include "base/bytes.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "base/lock.hpp"
#include "base/sanitizer.hpp"

namespace vb {

#ifdef __x86_64__
[[gnu::target("avx2")]] void copy_lines(std::byte* to, const std::byte* from, std::size_t size) {
  using Vector = std::uint8_t __attribute__((vector_size(32)));
  const auto copy_line = [&](std::size_t at) __attribute__((always_inline, target("avx2"))) {
    Vector low, high;
    std::memcpy(&low, from + at, sizeof low);
    std::memcpy(&high, from + at + sizeof low, sizeof high);
    std::memcpy(to + at, &low, sizeof low);
    std::memcpy(to + at + sizeof low, &high, sizeof high);
  };
  constexpr std::size_t line = 2 * sizeof(Vector);
  copy_line(0);
  for (std::size_t at = line - reinterpret_cast<std::uintptr_t>(to) % line; at + line < size; at += line)
    copy_line(at);
  copy_line(size - line);
}

namespace {

// Between 2 KiB and 1 MiB, glibc's memcpy is `rep movsb`. That usually beats any loop, as it writes whole
// lines without fetching them. But on some processors it is up to ten times slower unless both addresses are
// alike modulo 32, and a buffer from malloc often is not. Finding that out takes a few microseconds.
[[gnu::cold, gnu::noinline]] bool loop_beats_memcpy() {
  constexpr std::size_t size = 8192;
  alignas(cache_line) static std::array<std::byte, 2 * size + cache_line> memory;
  const auto best_time = [](auto copy) {
    auto best = std::chrono::steady_clock::duration::max();
    for (int trial = 0; trial < 4; ++trial) {
      std::size_t unknown_size = size;
      asm volatile("" : "+r"(unknown_size));  // The compiler must not put a copy of its own here.
      const auto start = std::chrono::steady_clock::now();
      copy(memory.data() + size + 16, memory.data(), unknown_size);
      asm volatile("" : : "r"(memory.data()) : "memory");
      best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    return best;
  };
  return __builtin_cpu_supports("avx2") && 2 * best_time(copy_lines) < best_time(std::memcpy);
}

}  // namespace
#endif

void copy_long(void* to, const void* from, std::size_t size) {
#ifdef __x86_64__
  if (size >= 2048 && size <= (1 << 20)) {
    // AddressSanitizer checks what memcpy reads and writes.
    if (static const bool by_loop = !has_address_sanitizer() && loop_beats_memcpy(); by_loop)
      return copy_lines(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size);
  }
#endif
  std::memcpy(to, from, size);
}

}  // namespace vb
