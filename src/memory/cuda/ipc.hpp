// Mapping the device memory of a node's other processes, and the cache of those mappings.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "memory/cuda/driver.hpp"
#include "memory/cuda/idle.hpp"

namespace vb::memory::cuda {

// One for each context. Any thread may call it.
class IpcMappings {
 public:
  IpcMappings(const MemoryKind& kind, ContextHandle context, IdleCheck& idle)
      : kind_(kind), context_(context), idle_(idle) {}
  SharedAllocation share(const Allocation& allocation);
  Block map(const SharedAllocation& shared);
  void unmap(const SharedAllocation& shared);

 private:
  struct Mapping {
    Allocation allocation;
    Block start;
    std::uint64_t last_use;
  };
  struct Exporter {
    std::map<std::uint64_t, bool> verdicts;     // Whether each of its contexts has passed the trial.
    Block probe;                                // The newest context's.
    std::map<std::uint64_t, Mapping> mappings;  // By their starts in the exporter. They do not overlap.
  };

  bool make_probe();
  Result open(const SharedAllocation::Handle& handle, Block& start);
  // Closes that mapping, if it is not 0, and those that have had to wait. Returns whether none is left.
  bool close(Address mapped = 0);
  bool passes_check(Exporter& exporter, const SharedAllocation& shared);
  void drop_overlapping(Exporter& exporter, const Allocation& allocation);
  void shrink_to_limit();

  const MemoryKind& kind_;
  const ContextHandle context_;
  IdleCheck& idle_;
  std::mutex closing_;             // It may be taken under `mutex_`.
  std::vector<Address> unclosed_;  // Mappings that have ended while the context was busy.
  std::mutex mutex_;
  SharedAllocation own_;                                // What all this context's exports have in common.
  std::map<std::uint64_t, SharedAllocation> exported_;  // By their starts.
  std::map<std::uint64_t, Exporter> exporters_;         // By their processes.
  std::uint64_t mapped_bytes_ = 0, uses_ = 0;
};

}  // namespace vb::memory::cuda
