// MPI_Alloc_mem. Any memory can be registered, so this is ordinary memory, aligned as asked.
#include <bit>
#include <cstdlib>
#include <mutex>
#include <unordered_set>

#include "api/checks.hpp"
#include "base/text.hpp"

namespace vb::api {
namespace {

// Kept so that a wrong address is an error, and no damage to the heap.
struct Blocks {
  std::mutex mutex;
  std::unordered_set<void*> live;
};
Blocks& blocks = *new Blocks;

std::size_t alignment_for(const comm::Info* info) {
  const auto text = info != nullptr ? info->get("mpi_minimum_memory_alignment") : std::nullopt;
  if (!text) return cache_line;
  const std::int64_t alignment = parse_integer(*text).value_or(0);
  if (alignment <= 0 || !std::has_single_bit(static_cast<std::size_t>(alignment))) {
    fail(MPI_ERR_INFO_VALUE, "mpi_minimum_memory_alignment is '{}'; give a power of two, in decimal", *text);
  }
  return std::max(cache_line, static_cast<std::size_t>(alignment));
}

void alloc_mem(MPI_Aint size, const comm::Info* info, void*& base) {
  check_not_negative(size, "size", MPI_ERR_ARG);
  void* block = nullptr;
  if (posix_memalign(&block, alignment_for(info), std::max<std::size_t>(size, 1)) != 0) {
    fail(MPI_ERR_NO_MEM, "{} bytes cannot be allocated; ask for less, or raise the memory limit", size);
  }
  const std::lock_guard lock(blocks.mutex);
  blocks.live.insert(block);
  base = block;
}

void free_mem(void* base) {
  const std::lock_guard lock(blocks.mutex);
  if (base != nullptr && blocks.live.erase(base) == 0) {
    fail(MPI_ERR_BASE, "{} is not from MPI_Alloc_mem, or was freed; pass the address that it gave", base);
  }
  std::free(base);
}

}  // namespace
}  // namespace vb::api

#include "entries/memory.inc"
