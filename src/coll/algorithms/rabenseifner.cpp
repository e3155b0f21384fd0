// For long vectors: each rank takes charge of one part, and the parts are then gathered. No rank sends or
// receives much over 2 n bytes, whatever p is. The rounds are those of the two halves, each chosen on its
// own.
#include "coll/algorithms.hpp"

namespace vb::coll {

// The root only sends, since its buffer may be read-only. Place 0 is the root; part i belongs to place i + 1.
Task bcast_scatter_allgather(Team team, Buffer data, int root) {
  const Parts parts = Parts::even(data, team.size - 1);
  const int place = team.rank == root ? 0 : team.rank + (team.rank < root ? 1 : 0);
  const auto rank_at = [&](int other) { return other == 0 ? root : other - (other <= root ? 1 : 0); };
  Exchange exchange(team);
  for (int low = 0, high = team.size; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    if (place == low) exchange.send(rank_at(middle), parts.range(middle - 1, high - 1));
    if (place == middle) {
      exchange.receive(rank_at(low), parts.range(middle - 1, high - 1));
      co_await exchange;
    }
    (place < middle ? high : low) = middle;
  }
  co_await exchange;
  if (team.rank != root) co_await allgather(team.without(root), parts[place - 1], parts);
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
