// Access to many short runs with a few system calls, in ways that never undo another writer's bytes.
#pragma once

#include <functional>

#include "io/file.hpp"

namespace vb::io {

// Memory for a range of the file, placed within a page as the range is. Some processors copy many times
// slower between addresses that differ by a little more than a multiple of the page size.
class Image {
 public:
  Image(Count first, Count size);
  std::span<std::byte> bytes() const { return bytes_; }
  // Where byte 0 of the file would lie.
  std::uintptr_t origin() const { return reinterpret_cast<std::uintptr_t>(bytes_.data()) - first_; }

 private:
  Count first_;
  std::unique_ptr<std::byte[]> memory_;
  std::span<std::byte> bytes_;
};

// Where any writer may sieve, every write holds one of these for its range. Only sieving needs it exclusive.
class WriteLock {
 public:
  WriteLock(File& file, Count first, Count end, bool exclusive);

 private:
  std::unique_lock<std::mutex> threads_;
  std::optional<Storage::Lock> lock_;
};

// Whether sieving beats one write for each of so many runs, which start `step` bytes apart on average.
bool sieves_writes(const File& file, Count runs, Count step);
// Calls `fill(origin)` to store runs that lie in those ranges, each at `origin` plus its offset. The other
// bytes keep what they hold, and a mapping leaves the holes between the ranges unallocated.
void write_sieved(File& file, const Ranges& ranges, const std::function<void(std::uintptr_t)>& fill);

}  // namespace vb::io
