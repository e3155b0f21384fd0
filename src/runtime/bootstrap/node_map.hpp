// Which node each rank is on. Its memory grows with the number of blocks in the layout, and not with the
// job's size.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vb::runtime {

class NodeMap {
 public:
  // From PMI's "(vector,BLOCK,...)", which repeats to cover all ranks. A block is "(first node,nodes,ranks
  // per node)", a node's number for one rank, or "[BLOCK,...]xTIMES". Nodes must be numbered in the order of
  // their first rank.
  static std::optional<NodeMap> parse(std::string_view mapping);
  // From a label for each rank. Nodes are numbered in the order of their first rank.
  static NodeMap from_labels(const std::vector<std::string>& labels);
  // From the number of ranks on each node, if every node has consecutive ranks.
  static NodeMap from_sizes(const std::vector<std::uint32_t>& sizes);

  // Each node cut into parts: its ranks take `labels` in turn, and those with equal labels stay together.
  NodeMap split(const std::vector<std::string>& labels, std::uint32_t ranks) const;

  std::uint32_t operator[](std::uint32_t rank) const;
  // Those of the first `ranks` that are on that node, in rising order. It visits no other rank.
  std::vector<std::uint32_t> ranks_on(std::uint32_t node, std::uint32_t ranks) const;
  // In the form that `parse` reads.
  std::string text() const;

 private:
  class Reader;
  struct Block {
    std::uint64_t first_rank;
    std::uint32_t first_node, ranks_per_node;
  };
  void append(std::uint32_t first_node, std::uint32_t nodes, std::uint32_t ranks_per_node);
  std::uint32_t nodes_in(const Block& block) const;

  std::vector<Block> blocks_;
  std::uint64_t period_ = 0;
};

}  // namespace vb::runtime
