// Memory straight from the kernel, and the ways in which new pages can come to lie at its address.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "memory/hooks.hpp"
#include "support/deny_system_call.hpp"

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

// Past any hook.
inline const auto bare_syscall = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_DEFAULT, "syscall"));

inline void* bare_shmat(int segment, const void* address, int flags) noexcept {
  return reinterpret_cast<void*>(bare_syscall(SYS_shmat, segment, address, flags));
}

// Puts a System V segment in place of the second half.
inline char* attach_segment(const Mapping& m, void* (*attach)(int, const void*, int)) {
  const int segment = shmget(IPC_PRIVATE, m.size / 2, 0600);
  char* const place = m.data + m.size / 2;
  EXPECT_EQ(attach(segment, place, SHM_REMAP), place);
  shmctl(segment, IPC_RMID, nullptr);
  return place;
}

struct Replacement {
  const char* name;
  void (*apply)(const Mapping&);
};
inline constexpr std::array<Replacement, 8> replacements{{
    {"shmat and shmdt",
     [](const Mapping& m) {
       char* const place = attach_segment(m, bare_shmat);
       shmdt(place);
       Mapping::map(place, m.size / 2, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
     }},
    {"madvise as a bare system call",
     [](const Mapping& m) { EXPECT_EQ(bare_syscall(SYS_madvise, m.data, m.size, MADV_DONTNEED), 0); }},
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
       constexpr int flags = MREMAP_MAYMOVE | MREMAP_FIXED | vb::memory::dont_unmap;
       // Linux has the last flag since 5.7.
       EXPECT_TRUE(mremap(m.data, m.size, m.size, flags, other.data) == other.data || errno == EINVAL);
     }},
    {"mremap smaller and larger",
     [](const Mapping& m) {
       EXPECT_EQ(mremap(m.data, m.size, m.size / 2, 0), m.data);
       EXPECT_EQ(mremap(m.data, m.size / 2, m.size, 0), m.data);
     }},
}};
