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

}  // namespace vb::coll
