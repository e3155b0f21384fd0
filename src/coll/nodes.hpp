// How a group's ranks lie on nodes, as the ranks of one node see it. It takes 16 bytes for each node and 4
// for each rank of that one node, and nothing for any other rank.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "comm/group.hpp"

namespace vb::coll {

// Nodes are numbered in the order of their lowest ranks.
class Nodes {
 public:
  // Gives equal numbers to ranks that share memory.
  using Label = std::function<std::uint32_t(int rank)>;
  // For the node that has `own_label`. It keeps `label`.
  Nodes(int ranks, Label label, std::uint32_t own_label);
  // For this process's node. Null if the group is on one node. Communicators of one group share the result.
  static std::shared_ptr<const Nodes> of(const Ref<comm::Group>& group);

  int count() const { return static_cast<int>(leaders.size()); }
  int node_of(int rank) const {
    return std::ranges::lower_bound(by_label_, label_(rank), {}, &Entry::label)->node;
  }
  // The rank's index in `local`, or 0 if it is on another node.
  int rank_in_node(int rank) const {
    const auto found = std::ranges::lower_bound(local, rank);
    return found != local.end() && *found == rank ? static_cast<int>(found - local.begin()) : 0;
  }
  // Lists all ranks, node by node.
  std::vector<int> members() const;

  int own = 0;               // The number of this node.
  std::vector<int> local;    // Its ranks, in rising order.
  std::vector<int> leaders;  // Each node's lowest rank.
  std::vector<int> first;    // Where each node's ranks begin in `members()`, and where the last node's end.
  bool consecutive = true;   // Whether `members()` is in rank order.

 private:
  struct Entry {
    std::uint32_t label;
    int node;
  };
  Label label_;
  std::vector<Entry> by_label_;
};

}  // namespace vb::coll
