// The two-level barrier and allreduce, with the step between nodes left to the caller: it may be an
// algorithm, RDMA atomics or UCC. Both need `team.nodes`. Only each node's lowest rank calls `among_leaders`.
#pragma once

#include "coll/algorithms.hpp"
#include "coll/shm/stages.hpp"

namespace vb::coll {

// `among_leaders(leaders)` returns the task of a barrier.
template <class Step>
Task barrier_by_leaders(Team team, Step among_leaders) {
  NodeStages stages(team, NodeStages::both);
  co_await stages.up([](const Team& node) { return gather(node, {}, {}, 0); });
  if (stages.node.rank == 0) co_await among_leaders(team.leaders());
  co_await stages.down([](const Team& node) { return bcast(node, {}, 0); });
}

// `among_leaders(leaders, job)` returns the task of an allreduce in place.
template <class Step>
Task allreduce_by_leaders(Team team, Reduction job, Step among_leaders) {
  NodeStages stages(team, NodeStages::both);
  co_await stages.up([&](const Team& node) { return reduce(node, job, 0); });
  if (stages.node.rank == 0) co_await among_leaders(team.leaders(), job.between(job.out, job.out));
  co_await stages.down([&](const Team& node) { return bcast(node, job.at(job.out), 0); });
}

}  // namespace vb::coll
