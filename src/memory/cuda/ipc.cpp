#include "memory/cuda/ipc.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/setting.hpp"

namespace vb::memory::cuda {
namespace {

FlagSetting use_ipc{Category::gpu, "gpu_ipc", true,
                    "Whether a node's ranks copy straight between their GPUs' memories. Without that, the "
                    "data goes through the host."};
Counter ipc_opens{Category::gpu, "gpu_ipc_opens", "Allocations of other ranks that were mapped."};

constexpr std::size_t most_exports_kept = 4096;
constexpr Allocation everything{0, UINT64_MAX};

void warn_of_staging(const std::string& cause) {
  VB_LOG(memory, "another rank's GPU memory is not mapped: {}", cause);
  if (static constinit std::atomic_flag warned; warned.test_and_set()) return;
  warn(
      "GPU data goes through the host inside this node, which is slower: {}; let each rank see all the "
      "node's GPUs, or set {}=off",
      cause, use_ipc.variable());
}

}  // namespace

bool IpcMappings::make_probe() {
  Address probe = 0;
  IpcHandle handle{};
  const std::uint64_t name = random_number() | 1;
  // A smaller one would share its block with the program's, which would then stay mapped with it.
  if (api.cuMemAlloc_v2(&probe, 2 << 20) != CUDA_SUCCESS) return false;
  kind_.copy(Place::run(memory_at(probe)), Place::in_host(&name), sizeof name);
  // If this fails, so will every export.
  api.cuIpcGetMemHandle(&handle, probe);
  static const std::uint64_t process = random_number();
  own_ = {.exporter = name, .process = process, .probe = std::bit_cast<SharedAllocation::Handle>(handle)};
  return true;
}

SharedAllocation IpcMappings::share(const Allocation& allocation) {
  if (!use_ipc.get()) return {};
  const std::lock_guard lock(mutex_);
  if (const auto known = exported_.find(allocation.start);
      known != exported_.end() && known->second.allocation.id == allocation.id)
    return known->second;
  const CurrentContext current(context_);
  if (!own_ && !make_probe()) return {};
  IpcHandle handle{};
  if (const Result result = api.cuIpcGetMemHandle(&handle, allocation.start); result != CUDA_SUCCESS) {
    warn_of_staging(describe("cuIpcGetMemHandle", result));
    return {};
  }
  if (exported_.size() == most_exports_kept) exported_.clear();
  return exported_[allocation.start] = {own_.exporter, own_.process, allocation,
                                        std::bit_cast<SharedAllocation::Handle>(handle), own_.probe};
}

Result IpcMappings::open(const SharedAllocation::Handle& handle, Block& start) {
  Address address = 0;
  const Result result = api.cuIpcOpenMemHandle_v2(&address, std::bit_cast<IpcHandle>(handle),
                                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  if (result == CUDA_ERROR_ILLEGAL_ADDRESS) check("cuIpcOpenMemHandle", result);  // A kernel has faulted.
  if (result != CUDA_SUCCESS) return result;
  start = Block(memory_at(address), [this](std::byte* mapped) { close(address_of(mapped)); });
  return result;
}

bool IpcMappings::close(Address mapped) {
  const std::lock_guard lock(closing_);
  if (mapped != 0) unclosed_.push_back(mapped);
  if (unclosed_.empty()) return true;
  const CurrentContext current(context_);
  if (!idle_.becomes_idle()) return false;
  for (const Address each : std::exchange(unclosed_, {})) api.cuIpcCloseMemHandle(each);
  return true;
}

// The probe stays mapped, since closing waits for the GPU, and would undo the peer access.
bool IpcMappings::passes_check(Exporter& exporter, const SharedAllocation& shared) {
  if (const Result result = open(shared.probe, exporter.probe); result != CUDA_SUCCESS) {
    warn_of_staging(describe("cuIpcOpenMemHandle", result));
    return false;
  }
  std::uint64_t found = 0;
  kind_.copy(Place::in_host(&found), Place::run(exporter.probe.get()), sizeof found);
  if (found != shared.exporter) warn_of_staging("a trial mapping has shown other bytes than its owner's");
  return found == shared.exporter;
}

// The exporter has freed these, and the driver may refuse the new handle while they are open.
void IpcMappings::drop_overlapping(Exporter& exporter, const Allocation& allocation) {
  auto& mappings = exporter.mappings;
  for (auto after = mappings.lower_bound(allocation.start + allocation.size); after != mappings.begin();) {
    const Allocation& old = std::prev(after)->second.allocation;
    if (old.start + old.size <= allocation.start) return;
    mapped_bytes_ -= old.size;
    mappings.erase(std::prev(after));
  }
}

void IpcMappings::shrink_to_limit() {
  while (mapped_bytes_ > gpu_cache_limit()) {
    Exporter* owner = nullptr;
    const Mapping* oldest = nullptr;
    for (auto& [name, exporter] : exporters_) {
      for (const auto& [start, mapping] : exporter.mappings) {
        if (oldest != nullptr && oldest->last_use < mapping.last_use) continue;
        owner = &exporter;
        oldest = &mapping;
      }
    }
    drop_overlapping(*owner, Allocation(oldest->allocation));
  }
}

Block IpcMappings::map(const SharedAllocation& shared) {
  if (!use_ipc.get()) return nullptr;
  const std::lock_guard lock(mutex_);
  Exporter& exporter = exporters_[shared.process];
  if (const auto known = exporter.mappings.find(shared.allocation.start);
      known != exporter.mappings.end() && known->second.allocation.id == shared.allocation.id) {
    known->second.last_use = ++uses_;
    return known->second.start;
  }
  const CurrentContext current(context_);
  if (!exporter.verdicts.contains(shared.exporter)) {
    // This context may follow a reset, and have the addresses of the old one's memory.
    drop_overlapping(exporter, everything);
    exporter.probe.reset();
    if (!close()) return nullptr;
    const bool is_usable = passes_check(exporter, shared);
    exporter.verdicts[shared.exporter] = is_usable;
  }
  if (!exporter.verdicts[shared.exporter]) return nullptr;
  drop_overlapping(exporter, shared.allocation);
  // The newest mapping does not count against the limit, since a framework's pool may be most of a GPU.
  shrink_to_limit();
  // One that could not be closed yet may be in the way.
  if (!close()) return nullptr;
  Block start;
  Result result = open(shared.handle, start);
  if (result != CUDA_SUCCESS) {
    // Small allocations share a block, so a freed one that does not overlap this one may be in the way too.
    drop_overlapping(exporter, everything);
    if (!close()) return nullptr;
    result = open(shared.handle, start);
  }
  if (result != CUDA_SUCCESS) {
    warn_of_staging(describe("cuIpcOpenMemHandle", result));
    return nullptr;
  }
  ipc_opens.add();
  if (gpu_cache_limit() == 0) return start;
  mapped_bytes_ += shared.allocation.size;
  exporter.mappings[shared.allocation.start] = {shared.allocation, start, ++uses_};
  return start;
}

void IpcMappings::unmap(const SharedAllocation& shared) {
  const std::lock_guard lock(mutex_);
  if (const auto known = exporters_.find(shared.process); known != exporters_.end())
    drop_overlapping(known->second, shared.allocation);
}

}  // namespace vb::memory::cuda
