// Rooted collectives along the binomial tree of tree.hpp, in log p rounds.
// The root of a broadcast sends n log p bytes, and that of a reduction receives as many; in gather and
// scatter, n.
#include "coll/algorithms.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

// Holds the parts of all ranks in this rank's subtree. The root and the leaves use the caller's buffers; a
// rank in between forwards the parts through scratch space.
class SubtreeBuffer {
 public:
  SubtreeBuffer(const TreeEdges& edges, const Parts& all, const Buffer& mine)
      : all_(all),
        origin_(all.start(edges.own.low)),
        scratch_(edges.parent < 0 || edges.count == 0 ? 0 : all.size(edges.own.low, edges.own.high)),
        whole(edges.parent < 0   ? all.all
              : edges.count == 0 ? mine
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

Task bcast_binomial(Team team, Buffer data, int root) {
  const TreeEdges edges(team.rank, team.size, root);
  Exchange exchange(team);
  if (edges.parent >= 0) exchange.receive(edges.parent, data);
  co_await exchange;
  for (int i = edges.count - 1; i >= 0; --i) exchange.send(edges.children[i].head, data);
  co_await exchange;
}

Task gather_binomial(Team team, Buffer mine, Parts all, int root) {
  const TreeEdges edges(team.rank, team.size, root);
  const SubtreeBuffer subtree(edges, all, mine);
  Exchange exchange(team);
  for (int i = 0; i < edges.count; ++i) {
    const auto child = edges.children[i];
    exchange.receive(child.head, subtree.range(child.low, child.high));
  }
  team.copy(mine, subtree.range(team.rank, team.rank + 1));
  co_await exchange;
  if (edges.parent >= 0) exchange.send(edges.parent, subtree.whole);
  co_await exchange;
}

Task scatter_binomial(Team team, Parts all, Buffer mine, int root) {
  const TreeEdges edges(team.rank, team.size, root);
  const SubtreeBuffer subtree(edges, all, mine);
  Exchange exchange(team);
  if (edges.parent >= 0) exchange.receive(edges.parent, subtree.whole);
  co_await exchange;
  for (int i = edges.count - 1; i >= 0; --i) {
    const auto child = edges.children[i];
    exchange.send(child.head, subtree.range(child.low, child.high));
  }
  team.copy(subtree.range(team.rank, team.rank + 1), mine);
  co_await exchange;
}

Task reduce_binomial(Team team, Reduction job, int root) {
  const TreeEdges edges(team.rank, team.size, root);
  const Scratch incoming(edges.count > 0 ? job.size : 0, team.call->scratch);
  const Scratch scratch(team.rank != root ? incoming.size : 0, team.call->scratch);
  std::byte* result = team.rank == root ? job.out : scratch.data;
  const std::byte* partial = job.in;
  Exchange exchange(team);
  for (int i = 0; i < edges.count; ++i) {
    const int child = edges.children[i].head;
    exchange.receive(child, incoming.buffer());
    co_await exchange;
    const bool lower = child < team.rank;
    job.reducer->combine(lower ? incoming.data : partial, lower ? partial : incoming.data, result, job.size);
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
