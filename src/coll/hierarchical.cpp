// Two levels: inside each node, and among one leader for each node. Needs `team.nodes`; a reduction also
// needs a commutative operation, or nodes of consecutive ranks. With N nodes, the network sees only the
// algorithm for N ranks.
#include "coll/hierarchical.hpp"

#include "coll/algorithms.hpp"

namespace vb::coll {

Task barrier_hierarchical(Team team) {
  return barrier_by_leaders(team, [](const Team& leaders) { return barrier(leaders); });
}

Task bcast_hierarchical(Team team, Buffer data, int root) {
  NodeStages stages(team, NodeStages::only_down);
  const int leader = team.leader_in_node(root);
  if (stages.node.rank == leader) co_await bcast(team.leaders(root), data, team.nodes->node_of(root));
  co_await stages.down([&](const Team& node) { return bcast(node, data, leader); });
}

Task reduce_hierarchical(Team team, Reduction job, int root) {
  NodeStages stages(team, NodeStages::only_up);
  const Team& node = stages.node;
  const int leader = team.leader_in_node(root);
  const Scratch scratch(node.rank == leader && team.rank != root ? job.size : 0, team.call->scratch);
  std::byte* partial = team.rank == root ? job.out : scratch.data;
  co_await stages.up([&](const Team& in) { return reduce(in, job.between(job.in, partial), leader); });
  if (node.rank != leader) co_return;
  co_await reduce(team.leaders(root), job.between(partial, partial), team.nodes->node_of(root));
}

Task allreduce_hierarchical(Team team, Reduction job) {
  return allreduce_by_leaders(
      team, job, [](const Team& leaders, const Reduction& partial) { return allreduce(leaders, partial); });
}

Task allgather_hierarchical(Team team, Buffer mine, Parts all) {
  const Nodes& nodes = *team.nodes;
  NodeStages stages(team, NodeStages::both);
  const Team& node = stages.node;
  // Each node's parts must be adjacent while they travel. If its ranks are not, they travel in a sorted copy.
  const Scratch scratch(nodes.consecutive ? 0 : all.all.size, team.call->scratch);
  const std::vector<int> members = nodes.consecutive ? std::vector<int>() : nodes.members();
  const Starts by_member(team.size,
                         [&](int member) { return all[nodes.consecutive ? member : members[member]].size; });
  const Parts sorted = by_member.of(nodes.consecutive ? all.all : scratch.buffer());
  const Starts by_node(nodes.count(), [&](int n) { return sorted.size(nodes.first[n], nodes.first[n + 1]); });
  const Starts within(node.size, [&](int member) { return all[node.members[member]].size; });

  const Parts of_nodes = by_node.of(sorted.all);
  const Buffer ours = of_nodes[nodes.own];
  co_await stages.up([&](const Team& in) { return gather(in, mine, within.of(ours), 0); });
  if (node.rank == 0) co_await allgather(team.leaders(), ours, of_nodes);
  co_await stages.down([&](const Team& in) { return bcast(in, sorted.all, 0); });
  if (nodes.consecutive) co_return;
  for (int member = 0; member < team.size; ++member) team.copy(sorted[member], all[members[member]]);
}

}  // namespace vb::coll
