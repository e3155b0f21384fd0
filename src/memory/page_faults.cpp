#include "memory/page_faults.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <span>

namespace vb::memory {
namespace {

// Bits of an entry of /proc/self/pagemap, which need no privilege.
constexpr std::uint64_t present = 1ULL << 63, file_or_shared = 1ULL << 61;

bool all_present(Pages pages) {
  static const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  const std::size_t page = getpagesize();
  std::array<std::uint64_t, 256> room;
  for (std::size_t at = pages.start / page; at < pages.end / page; at += room.size()) {
    const auto entries = std::span(room).first(std::min(room.size(), pages.end / page - at));
    const auto is_own = [](std::uint64_t entry) { return (entry & (present | file_or_shared)) == present; };
    if (pread(pagemap, entries.data(), entries.size_bytes(), static_cast<off_t>(at * sizeof room[0])) !=
            static_cast<ssize_t>(entries.size_bytes()) ||
        !std::ranges::all_of(entries, is_own))
      return false;
  }
  return true;
}

}  // namespace

std::uint64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_minflt + usage.ru_majflt);
}

// The count is read last, so that it includes the fault of any page that was found present. A sandbox that
// emulates the kernel may always report 0.
bool unchanged_since(Pages pages, std::uint64_t faults) {
  return faults != 0 && all_present(pages) && page_faults() == faults;
}

}  // namespace vb::memory
