// A window's memory: how it is allocated, mapped and registered, and how the ranks agree on a mechanism.
#pragma once

#include "base/shared_memory.hpp"
#include "rma/target.hpp"

namespace vb::rma {

// One rank's arguments to a window's constructor.
struct WinArgs {
  bool allocates() const { return flavor == MPI_WIN_FLAVOR_ALLOCATE || flavor == MPI_WIN_FLAVOR_SHARED; }

  int flavor;
  void* base = nullptr;
  Count size = 0, unit = 1;
  bool contiguous = false;  // Each rank's memory must start where the previous rank's ends.
  bool by_lock = false;
  std::size_t alignment = 1;
  std::uint64_t cgroup_id = 0;  // Ranks with the same one share a memory limit.
};

struct Memory {
  // Collective. If it throws, it does so on all ranks.
  Memory(comm::Comm& comm, WinArgs args);

  // One per node: every rank's Control, and then the memory of an allocated window.
  SharedMemory segment;
  std::shared_ptr<const netmod::MemoryRegion> region, control_region;
  void* base;
  std::vector<Bounds> bounds;
  Mechanism mechanism;
  bool contiguous = false, lock_requested = false;  // By any rank.
};

}  // namespace vb::rma
