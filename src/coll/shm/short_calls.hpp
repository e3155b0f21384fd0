// The quick path of blocking collectives whose data is contiguous and fits the headers of one round. It makes
// the same round as the flat algorithm of that name, so other ranks may take either. It saves the choice of
// an algorithm and the coroutine, which take longer than a cache line's crossing.
//
// Each function does the whole call and returns true, or does nothing. Sizes are those of one rank's block.
// The buffers are valid where the rank uses them, and apart unless they are the same.
#pragma once

#include "coll/launch.hpp"

namespace vb::coll {

// What every call must pass first. It is null unless the communicator has a segment that covers all its
// ranks.
inline State* state_for_short_calls(comm::Comm& comm) {
  auto* state = static_cast<State*>(comm.collectives.get());
  return state != nullptr && state->is_all_shared &&
                 comm.fault.load(std::memory_order_relaxed) == netmod::Status::ok
             ? state
             : nullptr;
}

bool short_barrier(comm::Comm& comm);
inline void blocking_barrier(comm::Comm& comm) {
  if (state_for_short_calls(comm) == nullptr || !short_barrier(comm)) block(comm, Barrier{});
}
bool short_bcast(comm::Comm& comm, void* data, std::size_t size, int root);
// The root of these two may be `all_ranks`.
bool short_gather(comm::Comm& comm, const void* mine, void* all, std::size_t size, int root);
bool short_reduce(comm::Comm& comm, const Reduction& job, int root);
bool short_scatter(comm::Comm& comm, const void* all, void* mine, std::size_t size, int root);
bool short_alltoall(comm::Comm& comm, const void* out, void* in, std::size_t size);
bool short_scan(comm::Comm& comm, const Reduction& job, bool exclusive);

}  // namespace vb::coll
