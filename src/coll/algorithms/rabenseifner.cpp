// For long vectors: each rank takes charge of one part, and the parts are then gathered. The broadcast is van
// de Geijn's scatter and allgather, and the reductions are Rabenseifner's reduce-scatter and gather or
// allgather. No rank sends or receives much over 2 n bytes, whatever p is. Except for the broadcast's
// scatter, select.cpp chooses the algorithm of each half.
#include "coll/algorithms.hpp"

namespace vb::coll {

// The root only sends, since its buffer may be read-only. So the ranks are renumbered by position:
// the root has position 0, and part i belongs to position i + 1.
Task bcast_scatter_allgather(Team team, Buffer data, int root) {
  const Parts parts = Parts::even(data, team.size - 1);
  const int position = team.rank == root ? 0 : team.rank + (team.rank < root ? 1 : 0);
  const auto rank_at = [&](int other) { return other == 0 ? root : other - (other <= root ? 1 : 0); };
  Exchange exchange(team);
  for (int low = 0, high = team.size; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    if (position == low) exchange.send(rank_at(middle), parts.range(middle - 1, high - 1));
    if (position == middle) {
      exchange.receive(rank_at(low), parts.range(middle - 1, high - 1));
      co_await exchange;
    }
    (position < middle ? high : low) = middle;
  }
  co_await exchange;
  if (team.rank != root) co_await allgather(team.without(root), parts[position - 1], parts);
}

Task reduce_rabenseifner(Team team, Reduction job, int root) {
  const Parts in = Parts::even(job.at(job.in), team.size, job.reducer->unit());
  const Parts out{job.at(job.out), in.block};
  const Scratch scratch(team.rank == root ? 0 : in[team.rank].size, team.call->scratch);
  const Buffer mine = team.rank == root ? out[root] : scratch.buffer();
  co_await reduce_scatter(team, job.between(job.in, mine.base), in);
  co_await gather(team, mine, out, root);
}

Task allreduce_rabenseifner(Team team, Reduction job) {
  const Parts in = Parts::even(job.at(job.in), team.size, job.reducer->unit());
  const Parts out{job.at(job.out), in.block};
  co_await reduce_scatter(team, job.between(job.in, out[team.rank].base), in);
  co_await allgather(team, out[team.rank], out);
}

}  // namespace vb::coll
