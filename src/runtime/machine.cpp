#include "runtime/machine.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace vb::runtime {

void* find_in_hwloc(const char* name) {
  static_assert(HWLOC_API_VERSION >> 16 == 2);
  static void* const library = [] {
    void* loaded = dlopen("libhwloc.so.15", RTLD_NOW | RTLD_LOCAL);
    if (loaded == nullptr) throw_setup_error("{}; install hwloc 2", dlerror());
    return loaded;
  }();
  return dlsym(library, name);
}

hwloc_topology_t machine() {
  static hwloc_topology* const loaded = [] {
    hwloc_topology_t topology = nullptr;
    const bool made = HWLOC(topology_init)(&topology) == 0;
    // That component visits every core, and would wait at each for the rank that is spinning there.
    if (made) HWLOC(topology_set_components)(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    // Ranks that are confined to different cgroups must still see the same machine.
    if (!made || HWLOC(topology_set_flags)(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
        HWLOC(topology_load)(topology) != 0) {
      throw_setup_error("hwloc cannot read this machine's topology ({}); check it with lstopo",
                        errno_text(errno));
    }
    return topology;
  }();
  return loaded;
}

hwloc_obj_t first_of(hwloc_obj_type_t type) {
  return HWLOC(get_obj_by_depth)(machine(), HWLOC(get_type_depth)(machine(), type), 0);
}

hwloc_obj_t enclosing(hwloc_obj_type_t type, hwloc_const_cpuset_t processors) {
  const auto is_included = HWLOC(bitmap_isincluded);
  hwloc_obj_t part = first_of(type);
  while (part != nullptr && (part->cpuset == nullptr || is_included(processors, part->cpuset) == 0))
    part = part->next_cousin;
  return part;
}

}  // namespace vb::runtime
