#include "coll/shm/places.hpp"

#include <memory>
#include <vector>

#include "base/log.hpp"
#include "runtime/machine.hpp"
#include "runtime/runtime.hpp"

namespace vb::coll {

Binding Binding::of_this_thread() {
  Binding binding{{}, runtime::rank_on_host()};
  sched_getaffinity(0, sizeof binding.processors, &binding.processors);
  return binding;
}

void find_places(std::span<const Binding> bindings, std::span<Place> places) try {
  std::vector<hwloc_const_cpuset_t> imagined_cores;
  if (HWLOC(topology_is_thissystem)(runtime::machine()) == 0) {
    hwloc_obj_t core = runtime::first_of(HWLOC_OBJ_CORE);
    for (core = core != nullptr ? core : runtime::first_of(HWLOC_OBJ_PU); core != nullptr;
         core = core->next_cousin)
      imagined_cores.push_back(core->cpuset);
  }
  const std::unique_ptr<hwloc_bitmap_s, runtime::FreeBitmap> bound(HWLOC(bitmap_alloc)());
  for (std::size_t rank = 0; rank < bindings.size(); ++rank) {
    const Binding& binding = bindings[rank];
    HWLOC(bitmap_from_ulongs)
    (bound.get(), sizeof(cpu_set_t) / sizeof(long),
     reinterpret_cast<const unsigned long*>(&binding.processors));
    const hwloc_const_cpuset_t processors =
        imagined_cores.empty() ? bound.get() : imagined_cores[binding.rank_on_host % imagined_cores.size()];
    const auto index_of = [&](hwloc_obj_type_t type) {
      const hwloc_obj* part = runtime::enclosing(type, processors);
      return static_cast<std::int16_t>(part != nullptr ? static_cast<int>(part->logical_index) : -1);
    };
    places[rank] = {index_of(HWLOC_OBJ_PACKAGE), index_of(HWLOC_OBJ_NUMANODE), index_of(HWLOC_OBJ_L3CACHE)};
  }
} catch (const std::runtime_error& error) {
  VB_LOG(algorithm, "collectives ignore this node's caches and packages: {}", error.what());
}

}  // namespace vb::coll
