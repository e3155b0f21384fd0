// Which processors each rank may use.
#pragma once

#include <hwloc.h>

#include <memory>

#include "tools/mpiexec/options.hpp"

namespace vb::mpiexec {

// Shares out the processors that mpiexec itself is allowed: whole cores while there are enough, then
// hardware threads. More ranks than that are left to the kernel's scheduler, unless the user asks for
// binding.
class Placement {
 public:
  Placement(int ranks, std::optional<Binding> binding);
  bool oversubscribed() const { return ranks_ > count(HWLOC_OBJ_PU); }
  // Binds the calling process.
  void bind(int rank) const;

 private:
  int count(hwloc_obj_type_t type) const { return hwloc_get_nbobjs_by_type(topology_.get(), type); }

  std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> topology_{nullptr,
                                                                               hwloc_topology_destroy};
  int ranks_;
  std::optional<Binding> binding_;
};

}  // namespace vb::mpiexec
