// Dissemination with radix k: in round i each rank tells the k - 1 ranks at multiples of k^i round the ring.
// It takes log_k p rounds, for any p.
#include "coll/algorithms.hpp"

namespace vb::coll {

Task barrier_dissemination(Team team) {
  Exchange exchange(team);
  for (Count stride = 1; stride < team.size; stride *= team.plan.radix) {
    team.for_distances(stride, [&](int distance) {
      exchange.send(team.neighbour(distance), {});
      exchange.receive(team.neighbour(-distance), {});
    });
    co_await exchange;
  }
}

}  // namespace vb::coll
