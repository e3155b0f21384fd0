// How much more memory this process could fill. The kernel grants mappings beyond that, and kills the process
// that touches them.
#pragma once

#include <cstdint>
#include <string>

namespace vb {

// Each figure is a limit, with swap, less the anonymous and shared memory that counts against it now.
struct MemoryHeadroom {
  // For a request of that size. A small one is not worth the reading of files, and meets no limit.
  static MemoryHeadroom for_request(std::uint64_t bytes);
  // Why those many bytes more, on the node and in the cgroup, cannot be had. Empty if they can.
  std::string shortfall(std::uint64_t on_node, std::uint64_t in_cgroup) const;

  std::uint64_t node = UINT64_MAX;
  std::uint64_t cgroup = UINT64_MAX;  // The least among the process's cgroup and its ancestors.
  std::uint64_t cgroup_id = 0;        // Of that one; the same in all its processes. 0 if none has a limit.
};

}  // namespace vb
