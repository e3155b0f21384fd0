#include "base/bytes.hpp"

#include <cstdint>

#include "base/lock.hpp"

namespace vb {

// Between these sizes glibc's memcpy is `rep movsb`. On AMD's Zen 3 that is ten times slower than a loop
// unless both addresses are alike modulo 32, and a buffer from malloc often is not.
void copy_long(void* to, const void* from, std::size_t size) {
  if (size < 2048 || size > (1 << 20)) {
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
