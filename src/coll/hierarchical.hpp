// The two-level barrier and allreduce, with the step between nodes left to the caller: it may be an
// algorithm, RDMA atomics or UCC. Both need `team.nodes`. Only each node's lowest rank calls `among_leaders`.
#pragma once

#include "coll/algorithms.hpp"

namespace vb::coll {

// `among_leaders(leaders)` returns the task of a barrier.
template <class Step>
Task barrier_by_leaders(Team team, Step among_leaders) {
  const Team node = team.node();
  co_await gather(node, {}, {}, 0);
  if (node.rank == 0) co_await among_leaders(team.leaders());
  co_await bcast(node, {}, 0);
}

// `among_leaders(leaders, job)` returns the task of an allreduce in place.
template <class Step>
Task allreduce_by_leaders(Team team, Reduction job, Step among_leaders) {
  const Team node = team.node();
  co_await reduce(node, job, 0);
  if (node.rank == 0) co_await among_leaders(team.leaders(), job.between(job.out, job.out));
  co_await bcast(node, job.at(job.out), 0);
}

}  // namespace vb::coll
