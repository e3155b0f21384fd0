// Protects the pages of registered windows from madvise. Origins hold a window's rkey, so its registration
// cannot be replaced as a cached one can. Instead, advice that would discard its pages fills them with zeros.
#pragma once

#include "memory/region.hpp"

namespace vb::memory {

// Wraps `region`, which may be null, so that its pages are protected for as long as the result is held.
std::shared_ptr<const MemoryRegion> keep_pages(const std::shared_ptr<const MemoryRegion>& region,
                                               const void* address, std::size_t length);

bool advice_drops_pages(int advice);

// Carries out the program's madvise. Whatever would not discard a window's pages is passed to `kernel`.
int advise_around_windows(void* address, std::size_t length, int advice,
                          int (*kernel)(void*, std::size_t, int));

}  // namespace vb::memory
