// Each rank passes on the part that it has just received: p - 1 rounds, and n bytes from each rank. Only
// neighbours talk, so no link of the network carries more than one message at a time.
#include "coll/algorithms.hpp"

namespace vb::coll {

Task allgather_ring(Team team, Buffer mine, Parts all) {
  Exchange exchange(team);
  for (int step = 0; step < team.size - 1; ++step) {
    exchange.receive(team.neighbour(-1), all[team.neighbour(-step - 1)]);
    exchange.send(team.neighbour(1), step == 0 ? mine : all[team.neighbour(-step)]);
    if (step == 0) team.copy(mine, all[team.rank]);
    co_await exchange;
  }
}

// Each part starts at the rank after its owner, so its operands come in another order than that of tree.hpp.
Task reduce_scatter_ring(Team team, Reduction job, Parts in) {
  const Scratch incoming(in.block, team.call->scratch), partial(in.block, team.call->scratch);
  Buffer outgoing = in[team.neighbour(-1)];
  Exchange exchange(team);
  for (int step = 2; step <= team.size; ++step) {
    const Buffer own = in[team.neighbour(-step)];
    exchange.receive(team.neighbour(-1), Buffer::raw(incoming.data, own.size));
    exchange.send(team.neighbour(1), outgoing);
    co_await exchange;
    outgoing = Buffer::raw(step == team.size ? job.out : partial.data, own.size);
    if (own.size != 0) job.reducer->combine(incoming.data, own.base, outgoing.base, own.size);
  }
}

}  // namespace vb::coll
