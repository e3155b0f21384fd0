// Copying into shared memory that another core will read next.
#pragma once

#include "base/bytes.hpp"

namespace vb {

void copy_long_to_shared(std::byte* to, const std::byte* from, std::size_t size);

// Like memcpy. A store with release order that follows it publishes the data.
inline void copy_to_shared(std::byte* to, const std::byte* from, std::size_t size) {
  // Half of a shorter copy would be too short to time.
  size < 8192 ? copy_bytes(to, from, size) : copy_long_to_shared(to, from, size);
}

// Whether data that is made piecemeal had better be made in the cache, and then given to `copy_to_shared`.
bool stage_for_shared();

}  // namespace vb
