#include "memory/shared_blocks.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "base/log.hpp"
#include "base/setting.hpp"

namespace vb::memory {
namespace {

FlagSetting share_allocations{
    Category::shm, "shm_alloc_mem", true,
    "Whether blocks of 64 KiB or more from MPI_Alloc_mem are memory that the node's other ranks can map. A "
    "child of fork shares such a block with its parent, and gets no copy."};

constexpr std::size_t least_shared_block = 64 << 10;
constexpr std::size_t most_shared_blocks = 64;  // Each takes a descriptor.
// Fresh pages cost far more than malloc's reuse of its heap, so some freed blocks are kept.
constexpr std::size_t most_spare_blocks = 8, most_spare_bytes = 32 << 20;
constexpr std::size_t most_mapped_blocks = 256;

struct SharedBlocks {
  std::mutex mutex;
  std::map<const std::byte*, SharedMemory> live;
  std::list<SharedMemory> spare;  // The newest first.
  std::size_t spare_bytes = 0;
  // Of other processes, with their keys. The last used comes first.
  std::list<std::pair<std::uint64_t, std::shared_ptr<const SharedMemory>>> mapped;
};
SharedBlocks& shared_blocks = *new SharedBlocks;
constinit std::atomic<bool> has_shared_blocks{false};

}  // namespace

void* allocate_shared_block(std::size_t size, std::size_t alignment) {
  if (!share_allocations.get() || size < least_shared_block) return nullptr;
  auto& [mutex, live, spare, spare_bytes, mapped] = shared_blocks;
  const std::lock_guard lock(mutex);
  if (live.size() >= most_shared_blocks) return nullptr;
  const auto kept = std::ranges::find_if(spare, [&](const SharedMemory& block) {
    return size <= block.size() && block.size() <= 2 * size && address_of(block.data()) % alignment == 0;
  });
  SharedMemory block;
  if (kept != spare.end()) {
    spare_bytes -= kept->size();
    block = std::move(*kept);
    spare.erase(kept);
  } else {
    try {
      block = SharedMemory(round_up(size, least_shared_block));
      block.align(alignment);
    } catch (const std::runtime_error& error) {
      VB_LOG(memory, "MPI_Alloc_mem takes {} bytes from the heap, because it {}", size, error.what());
      return nullptr;
    }
  }
  std::byte* const address = block.data();
  live.emplace(address, std::move(block));
  has_shared_blocks.store(true, std::memory_order_relaxed);
  return address;
}

bool free_shared_block(void* address) {
  auto& [mutex, live, spare, spare_bytes, mapped] = shared_blocks;
  const std::lock_guard lock(mutex);
  auto freed = live.extract(static_cast<const std::byte*>(address));
  if (!freed) return false;
  spare_bytes += freed.mapped().size();
  spare.insert(freed.mapped().size() <= most_spare_bytes ? spare.begin() : spare.end(),
               std::move(freed.mapped()));
  for (; spare.size() > most_spare_blocks || spare_bytes > most_spare_bytes; spare.pop_back()) {
    // Other processes may keep their mappings for long, and those would keep the pages.
    madvise(spare.back().data(), spare.back().size(), MADV_REMOVE);
    spare_bytes -= spare.back().size();
  }
  return true;
}

SharedBlock find_shared_block(Bytes bytes) {
  if (!has_shared_blocks.load(std::memory_order_relaxed)) return {};
  const std::lock_guard lock(shared_blocks.mutex);
  const auto after = shared_blocks.live.upper_bound(bytes.data());
  if (after == shared_blocks.live.begin()) return {};
  const SharedMemory& block = std::prev(after)->second;
  if (address_of(bytes.data()) - address_of(block.data()) + bytes.size() > block.size()) return {};
  return {block.name(), address_of(block.data())};
}

std::shared_ptr<const SharedMemory> map_shared_block(const SharedBlock& block) {
  auto& mapped = shared_blocks.mapped;
  const std::lock_guard lock(shared_blocks.mutex);
  const auto known =
      std::ranges::find_if(mapped, [&](const auto& each) { return each.first == block.name.key; });
  if (known != mapped.end()) {
    mapped.splice(mapped.begin(), mapped, known);
    return known->second;
  }
  try {
    mapped.emplace_front(block.name.key, std::make_shared<const SharedMemory>(block.name));
  } catch (const std::runtime_error& error) {
    VB_LOG(memory, "a block of another rank's MPI_Alloc_mem is not mapped: {}", error.what());
    return nullptr;
  }
  if (mapped.size() > most_mapped_blocks) mapped.pop_back();
  return mapped.front().second;
}

}  // namespace vb::memory
