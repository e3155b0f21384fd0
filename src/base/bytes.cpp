#include "base/bytes.hpp"

#include <cstdint>

#include "base/lock.hpp"

namespace vb {

namespace {

// Between 2 KiB and 1 MiB, glibc's memcpy is `rep movsb`. That beats any loop, as it writes whole lines
// without fetching them. But on AMD's family 19h (Zen 3 and 4) it is ten times slower unless both addresses
// are alike modulo 32, and a buffer from malloc often is not.
bool loop_beats_memcpy([[maybe_unused]] std::size_t size) {
#ifdef __x86_64__
  return size >= 2048 && size <= (1 << 20) && __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

}  // namespace

void copy_long(void* to, const void* from, std::size_t size) {
  if (!loop_beats_memcpy(size)) {
    std::memcpy(to, from, size);
    return;
  }
  using Vector = std::uint8_t __attribute__((vector_size(16), aligned(1), may_alias));
  const auto copy_line = [&](std::size_t at) {
    const auto* in = reinterpret_cast<const Vector*>(static_cast<const std::byte*>(from) + at);
    auto* out = reinterpret_cast<Vector*>(static_cast<std::byte*>(to) + at);
    const Vector a = in[0], b = in[1], c = in[2], d = in[3];  // NOLINT(readability-isolate-declaration)
    out[0] = a, out[1] = b, out[2] = c, out[3] = d;
  };
  copy_line(0);
  for (std::size_t at = cache_line - reinterpret_cast<std::uintptr_t>(to) % cache_line;
       at + cache_line < size; at += cache_line) {
    copy_line(at);
  }
  copy_line(size - cache_line);
}

}  // namespace vb
