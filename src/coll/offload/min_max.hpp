// Finds the least and the greatest of one number from each rank, so that all can take the same decision.
#pragma once

#include "coll/algorithms.hpp"

namespace vb::coll::offload {

struct MinMax {
  std::int64_t least, most;
  bool all_equal() const { return least == most; }
};

inline Task min_max(Team team, std::int64_t mine, MinMax& range) {
  range = {mine, -mine};
  const Reducer least(Op::of(Operation::min), dtype::predefined(MPI_INT64_T));
  auto* both = reinterpret_cast<std::byte*>(&range);
  co_await allreduce(team, {&least, both, both, sizeof range});
  range.most = -range.most;
}

}  // namespace vb::coll::offload
