// How a group's ranks lie on nodes, as one of them sees it. It takes 20 bytes for each node and 4
// for each rank of its own node, and nothing for any other rank.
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
  // It keeps `label`.
  Nodes(int ranks, Label label, int own_rank);
  // For this process. Null if the group is on one node. Communicators of one group share the result.
  static std::shared_ptr<const Nodes> of(const Ref<comm::Group>& group);

  int count() const { return static_cast<int>(leaders.size()); }
  int node_of(int rank) const {
    return std::ranges::lower_bound(by_label_, label_(rank), {}, &Entry::label)->node;
  }
  int size(int node) const { return first[node + 1] - first[node]; }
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
  // Each node's rank with the same index there as this one has in `local`. Empty if some node has none.
  std::vector<int> counterparts;
  int least = 0, most = 0;  // The ranks of the smallest node and of the largest.
  bool consecutive = true;  // Whether `members()` is in rank order.

 private:
  struct Entry {
    std::uint32_t label;
    int node;
  };
  Label label_;
  std::vector<Entry> by_label_;
};

}  // namespace vb::coll
