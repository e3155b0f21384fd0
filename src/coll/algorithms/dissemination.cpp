#include "coll/algorithms/dissemination.hpp"

#include "coll/algorithms.hpp"

namespace vb::coll {

Task barrier_dissemination(Team team) {
  struct NoData {
    static void combine(NoData /*other*/) {}
  };
  static constexpr NoData no_data;
  return allreduce_dissemination(team, no_data);
}

}  // namespace vb::coll
