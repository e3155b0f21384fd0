// Rooted collectives along the tree of tree.hpp, in log p rounds.
// The root of a broadcast sends n log p bytes, and that of a reduction receives as many; in gather and
// scatter, n.
#include "coll/algorithms.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

// The parts of the ranks below one that is not the root, which it holds on their way.
class Relay {
 public:
  Relay(const Branches& branches, const Parts& all, const Buffer& mine)
      : all_(all),
        origin_(all.start(branches.own.low)),
        scratch_(branches.parent < 0 || branches.count == 0 ? 0
                                                            : all.size(branches.own.low, branches.own.high)),
        whole(branches.parent < 0   ? all.all
              : branches.count == 0 ? mine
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
  const Branches branches(team.rank, team.size, root);
  Exchange exchange(team);
  if (branches.parent >= 0) exchange.receive(branches.parent, data);
  co_await exchange;
  for (int i = branches.count - 1; i >= 0; --i) exchange.send(branches.children[i].head, data);
  co_await exchange;
}

Task gather_binomial(Team team, Buffer mine, Parts all, int root) {
  const Branches branches(team.rank, team.size, root);
  const Relay relay(branches, all, mine);
  Exchange exchange(team);
  for (int i = 0; i < branches.count; ++i) {
    const auto child = branches.children[i];
    exchange.receive(child.head, relay.range(child.low, child.high));
  }
  team.copy(mine, relay.range(team.rank, team.rank + 1));
  co_await exchange;
  if (branches.parent >= 0) exchange.send(branches.parent, relay.whole);
  co_await exchange;
}

Task scatter_binomial(Team team, Parts all, Buffer mine, int root) {
  const Branches branches(team.rank, team.size, root);
  const Relay relay(branches, all, mine);
  Exchange exchange(team);
  if (branches.parent >= 0) exchange.receive(branches.parent, relay.whole);
  co_await exchange;
  for (int i = branches.count - 1; i >= 0; --i) {
    const auto child = branches.children[i];
    exchange.send(child.head, relay.range(child.low, child.high));
  }
  team.copy(relay.range(team.rank, team.rank + 1), mine);
  co_await exchange;
}

Task reduce_binomial(Team team, Reduction job, int root) {
  const Branches branches(team.rank, team.size, root);
  const Scratch incoming(branches.count > 0 ? job.size : 0, team.call->scratch);
  const Scratch scratch(team.rank != root ? incoming.size : 0, team.call->scratch);
  std::byte* result = team.rank == root ? job.out : scratch.data;
  const std::byte* partial = job.in;
  Exchange exchange(team);
  for (int i = 0; i < branches.count; ++i) {
    const int child = branches.children[i].head;
    exchange.receive(child, incoming.buffer());
    co_await exchange;
    const bool lower = child < team.rank;
    job.reducer->combine(lower ? incoming.data : partial, lower ? partial : incoming.data, result, job.size);
    partial = result;
  }
  if (team.rank == root) {
    team.copy(job.at(partial), job.at(job.out));
  } else {
    exchange.send(branches.parent, job.at(partial));
  }
  co_await exchange;
}

}  // namespace vb::coll
