// Memory straight from the kernel, and the ways in which new pages can come to lie at its address.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

struct Mapping {
  explicit Mapping(std::size_t size, int flags = MAP_PRIVATE) : size(size), data(map(nullptr, size, flags)) {}
  Mapping(const Mapping&) = delete;
  ~Mapping() { munmap(data, size); }
  static char* map(char* at, std::size_t size, int flags) {
    void* made = mmap(at, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    EXPECT_NE(made, MAP_FAILED);
    return static_cast<char*>(made);
  }
  void fill(int value) const { std::memset(data, value, size); }
  bool holds(int value) const {
    return data[0] == static_cast<char>(value) && std::memcmp(data, data + 1, size - 1) == 0;
  }

  const std::size_t size;
  char* const data;
};

struct Replacement {
  const char* name;
  void (*apply)(const Mapping&);
};
inline constexpr std::array<Replacement, 6> replacements{{
    {"munmap",
     [](const Mapping& m) {
       munmap(m.data, m.size);
       Mapping::map(m.data, m.size, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
     }},
    {"mmap over one page",
     [](const Mapping& m) {
       Mapping::map(m.data + m.size - getpagesize(), getpagesize(), MAP_PRIVATE | MAP_FIXED);
     }},
    {"madvise",
     [](const Mapping& m) { EXPECT_EQ(madvise(m.data + getpagesize(), getpagesize(), MADV_DONTNEED), 0); }},
    {"mremap onto it",
     [](const Mapping& m) {
       char* other = Mapping::map(nullptr, m.size, MAP_PRIVATE);
       EXPECT_EQ(mremap(other, m.size, m.size, MREMAP_MAYMOVE | MREMAP_FIXED, m.data), m.data);
     }},
    {"mremap away",
     [](const Mapping& m) {
       const Mapping other(m.size);
       EXPECT_EQ(mremap(m.data, m.size, m.size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, other.data),
                 other.data);
     }},
    {"mremap smaller and larger",
     [](const Mapping& m) {
       EXPECT_EQ(mremap(m.data, m.size, m.size / 2, 0), m.data);
       EXPECT_EQ(mremap(m.data, m.size / 2, m.size, 0), m.data);
     }},
}};
