#include "base/bytes.hpp"

#include <cstdint>

#include "base/lock.hpp"

namespace vb {

#ifdef __x86_64__
[[gnu::target("avx2")]] void copy_lines(std::byte* to, const std::byte* from, std::size_t size) {
  using Vector = std::uint8_t __attribute__((vector_size(32), aligned(1), may_alias));
  const auto copy_line = [&](std::size_t at) __attribute__((always_inline, target("avx2"))) {
    const auto* in = reinterpret_cast<const Vector*>(from + at);
    auto* out = reinterpret_cast<Vector*>(to + at);
    const Vector low = in[0], high = in[1];  // NOLINT(readability-isolate-declaration)
    out[0] = low, out[1] = high;
  };
  copy_line(0);
  for (std::size_t at = cache_line - reinterpret_cast<std::uintptr_t>(to) % cache_line;
       at + cache_line < size; at += cache_line) {
    copy_line(at);
  }
  copy_line(size - cache_line);
}
#endif

// Between 2 KiB and 1 MiB, glibc's memcpy is `rep movsb`. That beats any loop, as it writes whole lines
// without fetching them. But on AMD's family 19h (Zen 3 and 4) it is up to ten times slower unless both
// addresses are alike modulo 32, and a buffer from malloc often is not.
void copy_long(void* to, const void* from, std::size_t size) {
#ifdef __x86_64__
  if (size >= 2048 && size <= (1 << 20) && __builtin_cpu_is("amdfam19h") && __builtin_cpu_supports("avx2"))
    return copy_lines(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size);
#endif
  std::memcpy(to, from, size);
}

}  // namespace vb
