// How a group's ranks lie on nodes. It is the same on every member.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/group.hpp"

namespace vb::coll {

struct Nodes {
  // `label` gives equal numbers to ranks that share memory.
  Nodes(int ranks, const std::function<std::uint32_t(int rank)>& label);
  // Null if the group is on one node. Communicators of one group share the result.
  static std::shared_ptr<const Nodes> of(const Ref<comm::Group>& group);

  int count() const { return static_cast<int>(leaders.size()); }

  // Nodes are numbered in the order of their lowest ranks.
  std::vector<int> leaders;  // Each node's lowest rank.
  std::vector<int> members;  // All ranks, node by node.
  std::vector<int> first;    // Where each node's ranks begin in `members`, and where the last node's end.
  struct Location {
    int node, rank_in_node;
  };
  std::vector<Location> locations;  // Indexed by rank.
  bool consecutive;                 // Whether `members` is in rank order.
};

}  // namespace vb::coll
