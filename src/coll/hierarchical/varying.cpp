// Gatherv and scatterv in which the root exchanges two messages with each other node: the sizes of its ranks'
// parts, and the short parts end to end. Long parts, and those of the root's own node, go directly. Needs
// `team.nodes`.
//
// The sender's size decides which way a part takes, so a receiver that expects another size still gets it.
#include <optional>
#include <span>

#include "coll/algorithms.hpp"
#include "coll/pipeline.hpp"

namespace vb::coll {
namespace {

// Two more copies of a longer part would cost as much as the message that they save.
constexpr std::uint64_t longest_combined = 1024;

// The sizes of one node's parts, and room for the short ones.
class Bundle {
 public:
  Bundle(int ranks, ScratchPool* pool) : sizes(ranks), pool_(pool) {}
  Parts size_parts() { return {Buffer::raw(sizes.data(), std::span(sizes).size_bytes()), sizeof sizes[0]}; }
  bool is_short(int index) const { return sizes[index] <= longest_combined; }
  // Call it once the sizes are known.
  Parts make_room() {
    starts_ =
        Starts(static_cast<int>(sizes.size()), [&](int index) { return is_short(index) ? sizes[index] : 0; });
    return starts_.of(room_.emplace(starts_.total(), pool_).buffer());
  }

  Array<std::uint64_t> sizes;

 private:
  ScratchPool* pool_;
  Starts starts_;
  std::optional<Scratch> room_;
};

Task gather_from_node(const Team& team, std::span<const int> ranks, const Parts& all) {
  Bundle bundle(static_cast<int>(ranks.size()), team.call->scratch);
  Exchange exchange(team);
  exchange.receive(ranks[0], bundle.size_parts().all);
  co_await exchange;
  const Parts parts = bundle.make_room();
  exchange.receive(ranks[0], parts.all);
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (!bundle.is_short(i)) exchange.receive(ranks[i], all[ranks[i]]);
  }
  co_await exchange;
  for (int i = 0; i < std::ssize(ranks) && exchange.status == netmod::Status::ok; ++i) {
    if (bundle.is_short(i)) team.copy(parts[i], all[ranks[i]]);
  }
}

Task scatter_to_node(const Team& team, std::span<const int> ranks, const Parts& all) {
  Bundle bundle(static_cast<int>(ranks.size()), team.call->scratch);
  for (int i = 0; i < std::ssize(ranks); ++i) bundle.sizes[i] = all[ranks[i]].size;
  const Parts parts = bundle.make_room();
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (bundle.is_short(i)) team.copy(all[ranks[i]], parts[i]);
  }
  Exchange exchange(team);
  exchange.send(ranks[0], bundle.size_parts().all);
  exchange.send(ranks[0], parts.all);
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (!bundle.is_short(i)) exchange.send(ranks[i], all[ranks[i]]);
  }
  co_await exchange;
}

// For the root's node. Each other node has a task of its own at the root, so that a late one delays no other.
Task beside_root(Team team, Parts all, int root, auto in_node, auto with_node) {
  const Nodes& nodes = *team.nodes;
  const bool is_root = team.rank == root;
  const std::vector<int> members = is_root ? nodes.members() : std::vector<int>();
  Array<Data> local;
  for (int i = 0; is_root && i < std::ssize(nodes.local); ++i) local.emplace_back(all[nodes.local[i]]);
  const Parts of_node{.list = local.data()};
  TaskGroup tasks(team);
  for (int node = 0; is_root && node < nodes.count(); ++node) {
    if (node != nodes.own)
      tasks.start(with_node(team, std::span(members).subspan(nodes.first[node], nodes.size(node)), all));
  }
  tasks.start(in_node(team.node(), of_node, team.leader_in_node(root)));
  co_await tasks.join();
}

Task gather_away_from_root(Team team, Buffer mine, int root) {
  const Team node = team.node();
  const std::uint64_t size = mine.size;
  Bundle bundle(node.size, team.call->scratch);
  co_await gather(node, Buffer::raw(&size, sizeof size), bundle.size_parts(), 0);
  const Parts parts = bundle.make_room();
  Exchange exchange(team);
  if (node.rank == 0) exchange.send(root, bundle.size_parts().all);
  const Buffer bundled = size <= longest_combined ? mine : Buffer{};
  co_await gather_linear(node, bundled, parts, 0);
  if (team.call->status != netmod::Status::ok) exchange.status = team.call->status;
  if (node.rank == 0) exchange.send(root, parts.all);
  if (size > longest_combined) exchange.send(root, mine);
  co_await exchange;
}

Task scatter_away_from_root(Team team, Buffer mine, int root) {
  const Team node = team.node();
  std::uint64_t size = 0;
  Bundle bundle(node.size, team.call->scratch);
  Parts parts;
  if (node.rank == 0) {
    Exchange from_root(team);
    from_root.receive(root, bundle.size_parts().all);
    co_await from_root;
    parts = bundle.make_room();
    from_root.receive(root, parts.all);
    co_await from_root;
  }
  co_await scatter(node, bundle.size_parts(), Buffer::raw(&size, sizeof size), 0);
  Exchange exchange(team);
  if (size > longest_combined) exchange.receive(root, mine);
  const Buffer bundled = size <= longest_combined ? mine : Buffer{};
  co_await scatter_linear(node, parts, bundled, 0);
  co_await exchange;
}

}  // namespace

Task gatherv_hierarchical(Team team, Buffer mine, Parts all, int root) {
  if (team.nodes->node_of(root) != team.nodes->own) return gather_away_from_root(team, mine, root);
  const auto in_node = [mine](const Team& node, const Parts& parts, int leader) {
    return gather_linear(node, mine, parts, leader);
  };
  return beside_root(team, all, root, in_node, gather_from_node);
}

Task scatterv_hierarchical(Team team, Parts all, Buffer mine, int root) {
  if (team.nodes->node_of(root) != team.nodes->own) return scatter_away_from_root(team, mine, root);
  const auto in_node = [mine](const Team& node, const Parts& parts, int leader) {
    return scatter_linear(node, parts, mine, leader);
  };
  return beside_root(team, all, root, in_node, scatter_to_node);
}

}  // namespace vb::coll
