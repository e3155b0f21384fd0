// Tells without userfaultfd that pinned pages are still in place. The kernel never takes a pinned page away
// by itself. If the program does, the page is either absent, or a page fault has brought another. Only mremap
// moves pages in without a fault, and that call has a hook, as has realloc.
#pragma once

#include <cstdint>

#include "memory/map.hpp"

namespace vb::memory {

// The page faults of all threads so far.
std::uint64_t page_faults();

// Whether these are still the pages that were pinned when `page_faults` returned `faults`. It is false after
// a fault anywhere in the process, and on a kernel that does not count faults or hides /proc/self/pagemap.
bool unchanged_since(Pages pages, std::uint64_t faults);

}  // namespace vb::memory
