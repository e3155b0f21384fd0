// How much more memory this process could fill. The kernel grants mappings beyond that, and kills the process
// that touches them.
#pragma once

#include <cstdint>
#include <string>

namespace vb {

// Each figure is a limit, with swap, less the anonymous and shared memory that counts against it now.
struct MemoryHeadroom {
  // Reads the limits for a request of that size. A small request is not worth reading files for, and gets no
  // limit.
  static MemoryHeadroom for_request(std::uint64_t bytes);
  // Returns the reason why that many more bytes, on the node and in the cgroup, are not available; or an
  // empty string.
  std::string shortfall(std::uint64_t on_node, std::uint64_t in_cgroup) const;

  std::uint64_t node = UINT64_MAX;
  std::uint64_t cgroup = UINT64_MAX;  // The least among the process's cgroup and its ancestors.
  std::uint64_t cgroup_id = 0;        // Identifies that cgroup across processes; 0 if none has a limit.
};

}  // namespace vb
