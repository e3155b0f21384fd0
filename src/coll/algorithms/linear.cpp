// Linear algorithms. Every message goes straight to where it is needed: one round, and p - 1 messages at a
// root, or at each rank of an allreduce. A rank needs the processor only once, which is what counts when
// ranks outnumber cores. Gather and scatter also serve the root of an intercommunicator, whose team is the
// remote group.
#include "coll/algorithms.hpp"

namespace vb::coll {

Task gather_linear(Team team, Buffer mine, Parts all, int root) {
  Exchange exchange(team);
  if (team.rank != root) {
    exchange.send(root, mine);
  } else {
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != root) exchange.receive(rank, all[rank]);
    }
    if (root != Team::no_rank) team.copy(mine, all[root]);
  }
  co_await exchange;
}

Task scatter_linear(Team team, Parts all, Buffer mine, int root) {
  Exchange exchange(team);
  if (team.rank != root) {
    exchange.receive(root, mine);
  } else {
    for (int rank = 0; rank < team.size; ++rank) {
      if (rank != root) exchange.send(rank, all[rank]);
    }
    if (root != Team::no_rank) team.copy(all[root], mine);
  }
  co_await exchange;
}

Task allreduce_linear(Team team, Reduction job) {
  const Scratch incoming(job.size * (team.size - 1), team.call->scratch);
  Array<const std::byte*> operands(team.size, job.in);
  Exchange exchange(team);
  for (int distance = 1; distance < team.size; ++distance)
    exchange.send(team.neighbour(distance), job.at(job.in));
  for (int distance = 1; distance < team.size; ++distance) {
    const int from = team.neighbour(-distance);
    operands[from] = incoming.data + job.size * (distance - 1);
    exchange.receive(from, job.at(operands[from]));
  }
  co_await exchange;
  job.reducer->combine_all(operands, job.out, job.size);
}

}  // namespace vb::coll
