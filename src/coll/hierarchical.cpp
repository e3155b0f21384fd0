// Two levels: inside each node, and among one leader for each node. Needs `team.nodes`; a reduction also
// needs a commutative operation, or nodes of consecutive ranks. With N nodes, the network sees only the
// algorithm for N ranks.
#include "coll/algorithms.hpp"

namespace vb::coll {

Task barrier_hierarchical(Team team) {
  const Team node = team.node();
  co_await gather(node, {}, {}, 0);
  if (node.rank == 0) co_await barrier(team.leaders());
  co_await bcast(node, {}, 0);
}

Task bcast_hierarchical(Team team, Buffer data, int root) {
  const Team node = team.node();
  const int leader = team.leader_in_node(root);
  if (node.rank == leader) co_await bcast(team.leaders(root), data, team.nodes->seats[root].node);
  co_await bcast(node, data, leader);
}

Task reduce_hierarchical(Team team, Reduction job, int root) {
  const Team node = team.node();
  const int leader = team.leader_in_node(root);
  const Scratch scratch(node.rank == leader && team.rank != root ? job.size : 0, team.call->scratch);
  std::byte* partial = team.rank == root ? job.out : scratch.data;
  co_await reduce(node, job.between(job.in, partial), leader);
  if (node.rank != leader) co_return;
  co_await reduce(team.leaders(root), job.between(partial, partial), team.nodes->seats[root].node);
}

Task allreduce_hierarchical(Team team, Reduction job) {
  const Team node = team.node();
  co_await reduce(node, job, 0);
  if (node.rank == 0) co_await allreduce(team.leaders(), job.between(job.out, job.out));
  co_await bcast(node, job.at(job.out), 0);
}

Task allgather_hierarchical(Team team, Buffer mine, Parts all) {
  const Nodes& nodes = *team.nodes;
  const Team node = team.node();
  // The data travels with each node's parts together.
  const Scratch scratch(nodes.consecutive ? 0 : all.all.size, team.call->scratch);
  const Starts by_member(team.size, [&](int member) { return all[nodes.members[member]].size; });
  const Parts sorted = by_member.of(nodes.consecutive ? all.all : scratch.buffer());
  const Starts by_node(nodes.count(), [&](int n) { return sorted.size(nodes.first[n], nodes.first[n + 1]); });
  const Starts within(node.size, [&](int member) { return all[node.members[member]].size; });

  const Parts of_nodes = by_node.of(sorted.all);
  const Buffer ours = of_nodes[nodes.seats[team.rank].node];
  co_await gather(node, mine, within.of(ours), 0);
  if (node.rank == 0) co_await allgather(team.leaders(), ours, of_nodes);
  co_await bcast(node, sorted.all, 0);
  if (nodes.consecutive) co_return;
  for (int member = 0; member < team.size; ++member) team.copy(sorted[member], all[nodes.members[member]]);
}

}  // namespace vb::coll
