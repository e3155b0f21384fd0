// How ranks find out whether they can all go the same way.
#pragma once

#include "coll/algorithms.hpp"

namespace vb::coll::offload {

struct Votes {
  std::int64_t least, most;
  bool unanimous() const { return least == most; }
};

inline Task vote(Team team, std::int64_t mine, Votes& votes) {
  votes = {mine, -mine};
  const Reducer least(Op::of(Operation::min), dtype::predefined(MPI_INT64_T));
  auto* both = reinterpret_cast<std::byte*>(&votes);
  co_await allreduce(team, {&least, both, both, sizeof votes});
  votes.most = -votes.most;
}

// The call's ranks, with their nodes even if each is alone on one.
inline Team by_nodes(Call& call) {
  Team team = Team::of(call);
  team.nodes = call.nodes;
  return team;
}

}  // namespace vb::coll::offload
