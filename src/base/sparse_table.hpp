// A table of pointers with an entry for each rank, all null at first. Pages of it that are never written take
// no memory, so a process pays for the peers that it talks to and not for the size of the job.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/assert.hpp"

namespace vb {

template <class T>
class SparseTable {
 public:
  explicit SparseTable(std::size_t size) : entries_(allocate(size)), size_(size) {}
  SparseTable(const SparseTable&) = delete;
  SparseTable& operator=(const SparseTable&) = delete;
  ~SparseTable() { is_small(size_) ? std::free(entries_) : void(munmap(entries_, size_ * sizeof(void*))); }

  // Any thread may read while another writes; a reader that sees the pointer also sees its object.
  T* operator[](std::size_t index) const {
    VB_ASSERT(index < size_);
    return std::atomic_ref(entries_[index]).load(std::memory_order_acquire);
  }
  void set(std::size_t index, T* entry) {
    VB_ASSERT(index < size_);
    std::atomic_ref(entries_[index]).store(entry, std::memory_order_release);
  }

 private:
  static bool is_small(std::size_t size) { return size <= 2048; }
  // A large table is mapped, since calloc would write the zeros if it had the memory at hand.
  static T** allocate(std::size_t size) {
    const std::size_t bytes = size * sizeof(void*);
    void* entries = is_small(size) ? std::calloc(size + 1, sizeof(void*))
                                   : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (entries == nullptr || entries == MAP_FAILED) throw std::bad_alloc();
    if (!is_small(size)) madvise(entries, bytes, MADV_NOHUGEPAGE);
    return static_cast<T**>(entries);
  }

  T** const entries_;
  const std::size_t size_;
};

}  // namespace vb
