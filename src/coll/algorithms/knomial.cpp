// Rooted collectives along a k-nomial tree, in log_k p rounds; with k = 2 it is the binomial tree. The root
// of a broadcast sends (k - 1) n bytes in each round, and that of a reduction receives as many. In gather and
// scatter the root moves n in all.
//
// Long messages share a rank's link, so those to the larger subtrees end before the next ones start.
#include "coll/algorithms.hpp"
#include "coll/algorithms/operands.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

// One rank's edges, which join the heads of subtrees. Subtrees are ranges of ranks, whichever the root is, so
// no data needs rotating.
class KnomialEdges {
 public:
  KnomialEdges(const Team& team, int root, bool aligned = true)
      : levels(team.size, team.plan.radix, aligned),
        low(team.rank),
        high(team.rank + 1),
        rank_(team.rank),
        root_(root) {
    for (; height < levels.count(); ++height) {
      const Levels::Group group = levels.group(height, rank_);
      if (const int head = head_of(group.low(), group.high(), root); head != rank_) {
        parent = head;
        break;
      }
      low = group.low();
      high = group.high();
    }
  }
  // Calls `visit(head, first, end)` for each child on that level, the largest subtree first.
  void for_children(int level, auto visit) const {
    const Levels::Group group = levels.group(level, rank_);
    for (int part = 0; part < group.parts; ++part) {
      const int first = group.first(part), end = group.first(part + 1);
      if (part != group.own) visit(head_of(first, end, root_), first, end);
    }
  }

  const Levels levels;
  int parent = -1;  // -1 at the root.
  int height = 0;   // This rank is the head of its group on the levels below.
  int low, high;    // The largest subtree that it heads.

 private:
  int rank_, root_;
};

// Holds the parts of all ranks in this rank's subtree. The root and the leaves use the caller's buffers; a
// rank in between forwards the parts through scratch space.
class SubtreeBuffer {
 public:
  SubtreeBuffer(const Team& team, const KnomialEdges& edges, const Parts& all, const Buffer& mine)
      : all_(all),
        origin_(all.start(edges.low)),
        scratch_(edges.parent < 0 || edges.high - edges.low == 1 ? 0 : all.size(edges.low, edges.high),
                 team.call->scratch),
        whole(edges.parent < 0              ? all.all
              : edges.high - edges.low == 1 ? mine
                                            : scratch_.buffer()) {}
  Buffer range(int low, int high) const {
    return whole.slice(all_.start(low) - origin_, all_.size(low, high));
  }

 private:
  const Parts& all_;
  std::size_t origin_;
  Scratch scratch_;

 public:
  const Buffer whole;
};

}  // namespace

Task bcast_knomial(Team team, Buffer data, int root) {
  const KnomialEdges edges(team, root);
  Exchange exchange(team);
  if (edges.parent >= 0) exchange.receive(edges.parent, data);
  co_await exchange;
  for (int level = edges.height - 1; level >= 0; --level) {
    edges.for_children(level, [&](int child, int /*low*/, int /*high*/) { exchange.send(child, data); });
    if (data.size > longest_eager) co_await exchange;
  }
  co_await exchange;
}

Task gather_knomial(Team team, Buffer mine, Parts all, int root) {
  const KnomialEdges edges(team, root);
  const SubtreeBuffer subtree(team, edges, all, mine);
  Exchange exchange(team);
  for (int level = 0; level < edges.height; ++level)
    edges.for_children(
        level, [&](int child, int low, int high) { exchange.receive(child, subtree.range(low, high)); });
  team.copy(mine, subtree.range(team.rank, team.rank + 1));
  co_await exchange;
  if (edges.parent >= 0) exchange.send(edges.parent, subtree.whole);
  co_await exchange;
}

Task scatter_knomial(Team team, Parts all, Buffer mine, int root) {
  const KnomialEdges edges(team, root);
  const SubtreeBuffer subtree(team, edges, all, mine);
  Exchange exchange(team);
  if (edges.parent >= 0) exchange.receive(edges.parent, subtree.whole);
  co_await exchange;
  for (int level = edges.height - 1; level >= 0; --level) {
    edges.for_children(level,
                       [&](int child, int low, int high) { exchange.send(child, subtree.range(low, high)); });
    if (all.size(edges.low, edges.high) > longest_eager) co_await exchange;
  }
  team.copy(subtree.range(team.rank, team.rank + 1), mine);
  co_await exchange;
}

Task reduce_knomial(Team team, Reduction job, int root) {
  const KnomialEdges edges(team, root, job.reducer->is_exact());
  const bool has_children = edges.high - edges.low > 1;
  const Scratch scratch(has_children && team.rank != root ? job.size : 0, team.call->scratch);
  std::byte* const result = team.rank == root ? job.out : scratch.data;
  const std::byte* partial = job.in;
  Exchange exchange(team);
  for (int level = 0; level < edges.height; ++level) {
    const Levels::Group group = edges.levels.group(level, team.rank);
    if (group.parts == 1) continue;
    const Operands operands(team, group, partial, job.size);
    for (int part = 0; part < group.parts; ++part) {
      if (part != group.own)
        exchange.receive(head_of(group.first(part), group.first(part + 1), root), job.at(operands[part]));
    }
    co_await exchange;
    job.reducer->combine_all(operands, result, job.size);
    partial = result;
  }
  if (team.rank == root) {
    team.copy(job.at(partial), job.at(job.out));
  } else {
    exchange.send(edges.parent, job.at(partial));
  }
  co_await exchange;
}

}  // namespace vb::coll
