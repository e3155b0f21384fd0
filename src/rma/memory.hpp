// A window's memory: how it is allocated, mapped and registered, and how the ranks agree on a mechanism.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/shared_memory.hpp"
#include "comm/comm.hpp"
#include "mpi_types.h"
#include "rma/route.hpp"

namespace vb::rma {

// One rank's arguments to a window's constructor.
struct WinArgs {
  bool allocates() const { return flavor == MPI_WIN_FLAVOR_ALLOCATE || flavor == MPI_WIN_FLAVOR_SHARED; }

  int flavor;
  void* base = nullptr;
  Count size = 0, unit = 1;
  bool contiguous = false;    // Each rank's memory must start where the previous rank's ends.
  bool by_lock = false;       // The hint verbena_accumulate_lock.
  bool adapter_only = false;  // The hint verbena_adapter_only.
  std::size_t alignment = 1;
  std::uint64_t cgroup_id = 0;  // Ranks with the same one share a memory limit.
  // Of the segment of a freed window, if this rank has kept one that might serve.
  std::uint64_t spare_key = 0;
  const memory::MemoryKind* kind = nullptr;  // Of the memory at `base`.
  bool may_attach_devices = false;           // For a dynamic window.
};

struct Memory {
  // Collective. If it throws, it does so on all ranks.
  Memory(comm::Comm& comm, WinArgs args);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  // A node has one segment. It holds the Control of each of its ranks, the Bounds of every rank of the
  // window, and then the memory of an allocated window.
  SharedMemory segment;
  std::uint64_t segment_key = 0;  // The same on the whole node, and on no other segment.
  std::shared_ptr<const netmod::MemoryRegion> region, control_region;
  void* base;
  const memory::MemoryKind* kind;
  std::vector<int> local_ranks;  // Those of this node, in rising order, which is that of their Controls.
  std::span<const Bounds> bounds;
  Mechanism mechanism;
  // Each is true if any rank asked for it.
  bool contiguous = false, lock_requested = false, adapter_only = false;
};

}  // namespace vb::rma
