// Long blocks of MPI_Alloc_mem. Each is a SharedMemory, so the node's other ranks can map it and then use
// plain loads and stores. Any thread may call these.
#pragma once

#include <memory>

#include "base/bytes.hpp"
#include "base/shared_memory.hpp"

namespace vb::memory {

// Plain data that lets another process map a block. It is valid until the block is freed.
struct SharedBlock {
  explicit operator bool() const { return name.size != 0; }

  SharedMemory::Name name;
  std::uint64_t address = 0;  // In its owner's process.
};

// Null if a block of that size is better taken from the heap, or if the process has too many.
void* allocate_shared_block(std::size_t size, std::size_t alignment);
// False if no block starts there.
bool free_shared_block(void* address);
// The block that holds all these bytes, or an empty one.
SharedBlock find_shared_block(Bytes bytes);
// For another process's block. Null if the system refuses.
std::shared_ptr<const SharedMemory> map_shared_block(const SharedBlock& block);

}  // namespace vb::memory
