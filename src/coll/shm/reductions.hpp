// Reducing the operands that ranks have published in a round. This rank's own is `mine.in`.
#pragma once

#include "coll/reducer.hpp"
#include "coll/shm/segment.hpp"

namespace vb::coll {

// Reduces all ranks' operands at `offset` in the round into `mine.out`.
void combine_published(const Team& team, const ShmCollSegment::Round& round, std::size_t offset,
                       const Reduction& mine);
// The same for the ranks up to this one.
void scan_published(const Team& team, const ShmCollSegment::Round& round, const Reduction& mine,
                    bool exclusive);

}  // namespace vb::coll
