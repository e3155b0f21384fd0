#include "base/memory_reserve.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cstddef>

namespace vb {
namespace {

constexpr std::size_t reserve_size = 16 << 20, headroom = 32 << 20;
constinit std::atomic<void*> reserve{nullptr};

// The mapping is writable so that it counts against RLIMIT_DATA and strict overcommit as well as RLIMIT_AS.
void* map(std::size_t size) {
  void* mapping =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return mapping != MAP_FAILED ? mapping : nullptr;
}
bool unmap(void* mapping, std::size_t size) { return mapping != nullptr && munmap(mapping, size) == 0; }

}  // namespace

void hold_memory_reserve() {
  if (reserve.load() == nullptr) unmap(reserve.exchange(map(reserve_size)), reserve_size);
}

bool release_memory_reserve() { return unmap(reserve.exchange(nullptr), reserve_size); }

bool memory_is_short() { return !unmap(map(headroom), headroom); }

}  // namespace vb
