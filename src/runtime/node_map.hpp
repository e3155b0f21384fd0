// Which node each rank is on, in memory that follows the layout's description and not the job's size.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vb::runtime {

class NodeMap {
 public:
  // From PMI's "(vector,(first node,nodes,ranks per node),...)", which repeats to cover all ranks.
  static std::optional<NodeMap> parse(std::string_view mapping);
  // From a label for each rank. Nodes are numbered in the order of their first rank.
  static NodeMap from_labels(const std::vector<std::string>& labels);

  // Each node cut into parts: its ranks take `labels` in turn, and those with equal labels stay together.
  NodeMap split(const std::vector<std::string>& labels, std::uint32_t ranks) const;

  std::uint32_t operator[](std::uint32_t rank) const;

 private:
  struct Block {
    std::uint64_t first_rank;
    std::uint32_t first_node, ranks_per_node;
  };
  std::vector<Block> blocks_;
  std::uint64_t period_ = 0;
};

}  // namespace vb::runtime
