// Where the ranks of a node run. Only one of them asks hwloc, since loading it reads a file for each cache of
// each core.
#pragma once

#include <sched.h>

#include <compare>
#include <cstdint>
#include <span>

namespace vb::coll {

// Each is hwloc's logical index, or -1 for a rank that is not bound within one such object.
struct Place {
  std::int16_t package = -1, numa_node = -1, l3_cache = -1;
  auto operator<=>(const Place&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What a rank tells the one that asks hwloc.
struct Binding {
  static Binding of_this_thread();

  cpu_set_t processors;
  std::uint32_t rank_on_host;
};

// If hwloc describes another machine, as with HWLOC_SYNTHETIC, the host's ranks count as bound to its cores
// in turn. Without hwloc, `places` is left as it is.
void find_places(std::span<const Binding> bindings, std::span<Place> places);

}  // namespace vb::coll
