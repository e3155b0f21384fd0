#include "tools/mpiexec/placement.hpp"

#include <cerrno>
#include <cstdlib>

#include "base/error.hpp"

namespace vb::mpiexec {

Placement::Placement(int ranks, std::optional<Binding> binding) : ranks_(ranks), binding_(binding) {
  // hwloc's plug-ins (PCI, GPUs, XML) and its CPUID probe take longer than the rest of a short job.
  constexpr const char* plugins = "HWLOC_PLUGINS_PATH";
  const bool hide_plugins = std::getenv(plugins) == nullptr;
  if (hide_plugins) setenv(plugins, "", 1);
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw_setup_error("cannot start hwloc: {}", errno_text(errno));
  topology_.reset(topology);
  if (hide_plugins) unsetenv(plugins);
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  // Packages keep neighbouring ranks on neighbouring cores, however the kernel numbers them.
  for (const auto type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_CORE}) {
    hwloc_topology_set_type_filter(topology, type, HWLOC_TYPE_FILTER_KEEP_ALL);
  }
  hwloc_topology_set_flags(topology,
                           HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
  if (hwloc_topology_load(topology) != 0)
    throw_setup_error("cannot read this node's topology: {}", errno_text(errno));
}

void Placement::bind(int rank) const {
  if (binding_ == Binding::none || (!binding_ && oversubscribed())) return;
  const int cores = count(HWLOC_OBJ_CORE);
  const bool whole_cores = binding_ ? binding_ == Binding::core && cores > 0 : ranks_ <= cores;
  const auto unit = whole_cores ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
  const int first = rank * count(unit) / ranks_;
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> share(hwloc_bitmap_alloc(),
                                                                            hwloc_bitmap_free);
  for (int i = first; i == first || i < (rank + 1) * count(unit) / ranks_; ++i) {
    hwloc_bitmap_or(share.get(), share.get(), hwloc_get_obj_by_type(topology_.get(), unit, i)->cpuset);
  }
  if (hwloc_set_cpubind(topology_.get(), share.get(), HWLOC_CPUBIND_THREAD) != 0) {
    warn("rank {} runs unbound: {}; --bind-to none hides this", rank, errno_text(errno));
  }
}

}  // namespace vb::mpiexec
