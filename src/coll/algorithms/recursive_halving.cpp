// Recursive halving: in each round a rank gives its partner half of what it still has, and reduces the other
// half. log p + 1 rounds and n bytes from each rank. If p is no power of two, some ranks first send their n
// to another.
//
// The nearest partners come first, to keep the order of tree.hpp. That leaves each leaf with the parts of the
// leaf whose number has its bits reversed, and the last round hands them over.
#include "coll/algorithms.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

int reversed(int leaf, const Tree& tree) {
  int result = 0;
  for (int bit = 1; bit < tree.leaves; bit *= 2) result = 2 * result + ((leaf & bit) != 0 ? 1 : 0);
  return result;
}

}  // namespace

Task reduce_scatter_recursive_halving(Team team, Reduction job, Parts in) {
  const Tree tree(team.size);
  const int leaf = tree.leaf_of(team.rank);
  const int mirror = reversed(leaf, tree), holder = tree.first_rank(mirror);
  const Buffer result = Buffer::raw(job.out, in[team.rank].size);
  Exchange exchange(team);
  if (team.rank != tree.first_rank(leaf)) {
    exchange.send(team.rank - 1, in.all);
    co_await exchange;
    exchange.receive(holder, result);
    co_await exchange;
    co_return;
  }
  const Scratch incoming(job.size, team.call->scratch), work(job.size, team.call->scratch);
  Parts partial = in;
  if (leaf < tree.pairs) {
    exchange.receive(team.rank + 1, incoming.buffer());
    co_await exchange;
    job.reducer->combine(job.in, incoming.data, work.data, job.size);
    partial.all = work.buffer();
  }
  for (int bit = 1, low = 0, half = tree.leaves / 2; half > 0; bit *= 2, half /= 2) {
    const auto half_from = [&](int first) {
      return partial.range(tree.first_rank(first), tree.first_rank(first + half));
    };
    const bool upper = (leaf & bit) != 0;
    const int partner = tree.first_rank(leaf ^ bit);
    const Buffer given = half_from(upper ? low : low + half);
    low += upper ? half : 0;
    const Buffer kept = half_from(low);
    exchange.receive(partner, Buffer::raw(incoming.data, kept.size));
    exchange.send(partner, given);
    co_await exchange;
    job.reducer->combine(upper ? incoming.data : kept.base, upper ? kept.base : incoming.data,
                         work.data + in.start(tree.first_rank(low)), kept.size);
    partial.all = work.buffer();
  }
  holder == team.rank ? team.copy(partial[team.rank], result) : exchange.receive(holder, result);
  for (int owner = holder; owner < tree.first_rank(mirror + 1); ++owner) {
    if (owner != team.rank) exchange.send(owner, partial[owner]);
  }
  co_await exchange;
}

}  // namespace vb::coll
