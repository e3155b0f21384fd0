// MPI_Alloc_mem. A long block is memory that the node's other ranks can map, if there are any. Any other is
// from the heap. The registration cache is told of its lifetime.
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "api/checks.hpp"
#include "base/host.hpp"
#include "base/memory_limits.hpp"
#include "memory/long_lived.hpp"
#include "memory/shared_blocks.hpp"
#include "rma/hints.hpp"
#include "runtime/runtime.hpp"

namespace vb::api {
namespace {

// The live blocks are recorded so that freeing a wrong address is an error and does not damage the heap.
struct Allocations {
  std::mutex mutex;
  std::unordered_map<void*, memory::LongLived::Declaration> live;
};
Allocations& allocations = *new Allocations;

std::size_t alignment_for(const comm::Info* info) {
  const auto text = info != nullptr ? info->get(rma::alignment_key) : std::nullopt;
  if (!text) return host_cache_line();
  const auto alignment = rma::parse_alignment(*text);
  if (!alignment)
    throw_mpi_error(MPI_ERR_INFO_VALUE, "{} is '{}'; give a power of two", rma::alignment_key, *text);
  return std::max(host_cache_line(), *alignment);
}

void alloc_mem(MPI_Aint size, const comm::Info* info, void*& base) {
  check_not_negative(size, "size", MPI_ERR_ARG);
  const std::size_t alignment = alignment_for(info), bytes = std::max<std::size_t>(size, 1);
  if (const std::string lack = MemoryHeadroom::for_request(bytes).shortfall(bytes, bytes); !lack.empty())
    throw_mpi_error(MPI_ERR_NO_MEM, "{}", lack);
  const bool shares = runtime::running() && runtime::ranks_on_host() > 1;
  void* block = shares ? memory::allocate_shared_block(bytes, alignment) : nullptr;
  if (block == nullptr && posix_memalign(&block, alignment, bytes) != 0) {
    throw_mpi_error(MPI_ERR_NO_MEM, "{} bytes cannot be allocated; ask for less, or raise the memory limit",
                    size);
  }
  auto declaration = memory::LongLived::declare(memory::LongLived::Kind::allocation, block, bytes);
  const std::lock_guard lock(allocations.mutex);
  allocations.live.emplace(block, std::move(declaration));
  base = block;
}

void free_mem(void* base) {
  const std::lock_guard lock(allocations.mutex);
  if (base != nullptr && allocations.live.erase(base) == 0) {
    throw_mpi_error(MPI_ERR_BASE, "{} is not from MPI_Alloc_mem, or was freed; pass the address that it gave",
                    base);
  }
  if (!memory::free_shared_block(base)) std::free(base);
}

}  // namespace
}  // namespace vb::api

#include "entries/memory.inc"
