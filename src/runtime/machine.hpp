// The node's hardware, as hwloc describes it.
#pragma once

#include <hwloc.h>

namespace vb::runtime {

// hwloc is loaded on first use and not linked, because a copy that came with this library would displace the
// one that a program brings. If the program has loaded one, that one is used. Both functions may throw.
void* find_in_hwloc(const char* name);
#define HWLOC(name) reinterpret_cast<decltype(&hwloc_##name)>(::vb::runtime::find_in_hwloc("hwloc_" #name))

// Loading takes milliseconds, so it waits for the first need.
hwloc_topology_t machine();
// The others of that type follow by `next_cousin`. Null if there is none.
hwloc_obj_t first_of(hwloc_obj_type_t type);
// The one object of that type which holds all these processors, or null.
hwloc_obj_t enclosing(hwloc_obj_type_t type, hwloc_const_cpuset_t processors);

struct FreeBitmap {
  void operator()(hwloc_bitmap_t bitmap) const { HWLOC(bitmap_free)(bitmap); }
};

}  // namespace vb::runtime
