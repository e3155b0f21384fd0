// Raw bytes: views of them, and copies that are cheap when short.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace vb {

using Bytes = std::span<const std::byte>;

template <class T>
Bytes bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const std::byte*>(&value), sizeof(T)};
}

// Reads a T from memory of any alignment.
template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
inline std::byte* memory_at(std::uint64_t address) { return reinterpret_cast<std::byte*>(address); }

void copy_long(void* to, const void* from, std::size_t size);
#ifdef __x86_64__
// The loop that `copy_long` uses on some processors. It needs AVX2, and at least 64 bytes.
[[gnu::target("avx2")]] void copy_lines(std::byte* to, const std::byte* from, std::size_t size);
#endif

// memcpy, without the call for up to 32 bytes. With size 0 the pointers may be null.
[[gnu::always_inline]] inline void copy_bytes(void* to, const void* from, std::size_t size) {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  const auto both_ends = [&](std::size_t width) __attribute__((always_inline)) {
    std::memcpy(out, in, width);
    std::memcpy(out + size - width, in + size - width, width);
  };
  if (size > 32) {
    copy_long(out, in, size);
  } else if (size > 16) {
    both_ends(16);
  } else if (size >= 8) {
    both_ends(8);
  } else if (size >= 4) {
    both_ends(4);
  } else if (size > 0) {
    out[size / 2] = in[size / 2];
    both_ends(1);
  }
}

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace vb
