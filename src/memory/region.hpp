// Memory that is registered with an adapter.
#pragma once

#include <cstdint>
#include <memory>

namespace vb::memory {

using Key = std::uint64_t;

// The registration lasts until the last owner of the region lets go of it.
struct MemoryRegion {
  Key local_key, remote_key;
};

enum class Access {
  source,       // Read by either side; may be a read-only mapping. May come from a cache.
  destination,  // Written by a local get. May come from a cache.
  window,       // Read, written and updated atomically by peers. Never cached.
};

}  // namespace vb::memory
