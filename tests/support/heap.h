// For C and C++.
#pragma once

#include <malloc.h>

// The bytes that malloc has given out. An old glibc can count only up to 2 GiB.
static inline long heap_in_use() {
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 heap = mallinfo2();
#else
  const struct mallinfo heap = mallinfo();
#endif
  return (long)heap.uordblks + (long)heap.hblkhd;
}
