// The pages of windows that an adapter has pinned. Origins hold their keys, so such a registration cannot be
// renewed as a cached one can. Instead the pages stay, and advice that would drop them fills them with zeros.
#pragma once

#include "memory/region.hpp"

namespace vb::memory {

// The same region, which may be null. Its pages stay for as long as the result is held.
std::shared_ptr<const MemoryRegion> keep_pages(const std::shared_ptr<const MemoryRegion>& region,
                                               const void* address, std::size_t length);

// The program's madvise. `kernel` gets all that leaves the pages of windows in place.
int advise_around_windows(void* address, std::size_t length, int advice,
                          int (*kernel)(void*, std::size_t, int));

}  // namespace vb::memory
