// An allocator may be the caller of madvise, so the holder of the mutex never allocates or frees memory.
#include "memory/window_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "memory/hooks.hpp"
#include "memory/map.hpp"

namespace vb::memory {
namespace {

constexpr int dontneed_locked = 24;  // MADV_DONTNEED_LOCKED, of Linux 5.18.

using Ranges = std::multimap<std::uintptr_t, std::uintptr_t>;  // From start to end. They may overlap.

struct Windows {
  std::mutex mutex;
  Ranges ranges;
  std::size_t longest = 0;
};
Windows& windows = *new Windows;
constinit std::atomic<pid_t> owner{0};  // A child of fork has a copy of the ranges, but nothing pinned.

// The lowest pages of `range` that one window holds. If there are none, an empty range at its end.
Pages first_in(Pages range) {
  const std::lock_guard guard(windows.mutex);
  for (auto each = windows.ranges.lower_bound(range.start - std::min(range.start, windows.longest));
       each != windows.ranges.end() && each->first < range.end; ++each) {
    if (each->second > range.start)
      return {std::max(each->first, range.start), std::min(each->second, range.end)};
  }
  return {range.end, range.end};
}

bool reads_as_zeros_after(int advice, const Vma& vma) {
  return (vma.protection & PROT_WRITE) != 0 && (advice == MADV_REMOVE ? vma.shared : vma.private_anonymous);
}

class WindowRegistration {
 public:
  WindowRegistration(std::shared_ptr<const MemoryRegion> region, Pages pages) : region_(std::move(region)) {
    Ranges one{{pages.start, pages.end}};
    const std::lock_guard guard(windows.mutex);
    entry_ = windows.ranges.insert(one.extract(one.begin()));
    windows.longest = std::max(windows.longest, pages.size());
  }
  WindowRegistration(const WindowRegistration&) = delete;
  WindowRegistration& operator=(const WindowRegistration&) = delete;
  ~WindowRegistration() {
    Ranges::node_type node;  // Declared first, so that it is freed after the unlock.
    const std::lock_guard guard(windows.mutex);
    node = windows.ranges.extract(entry_);
  }

 private:
  std::shared_ptr<const MemoryRegion> region_;
  Ranges::iterator entry_;
};

}  // namespace

std::shared_ptr<const MemoryRegion> keep_pages(const std::shared_ptr<const MemoryRegion>& region,
                                               const void* address, std::size_t length) {
  if (!region) return nullptr;
  install_memory_hooks();
  owner = getpid();
  return {std::make_shared<WindowRegistration>(region, Pages::around(address, length)), region.get()};
}

bool advice_drops_pages(int advice) {
  return advice == MADV_DONTNEED || advice == dontneed_locked || advice == MADV_FREE || advice == MADV_REMOVE;
}

int advise_around_windows(void* address, std::size_t length, int advice,
                          int (*kernel)(void*, std::size_t, int)) {
  Pages rest = Pages::around(address, length);
  if (!advice_drops_pages(advice) || rest.address() != address || rest.end <= rest.start || owner == 0 ||
      owner != getpid())
    return kernel(address, length, advice);

  int result = 0;
  while (rest.size() != 0) {
    const Pages held = first_in(rest);
    const std::optional<Vma> vma = held.start == rest.start ? MemoryMap().at(held.start) : std::nullopt;
    Pages part = held.start == rest.start ? held : Pages{rest.start, held.start};
    if (vma) part.end = std::min(part.end, vma->pages.end);
    if (vma && reads_as_zeros_after(advice, *vma)) {
      std::memset(part.address(), 0, part.size());
    } else {
      result |= kernel(part.address(), part.size(), advice);
    }
    rest.start = part.end;
  }
  return result;
}

}  // namespace vb::memory
