#include "runtime/node_map.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <map>

#include "base/text.hpp"

namespace vb::runtime {

std::optional<NodeMap> NodeMap::parse(std::string_view mapping) {
  constexpr std::string_view opening = "(vector,(";
  constexpr std::string_view closing = "))";
  if (!mapping.starts_with(opening) || !mapping.ends_with(closing)) return std::nullopt;
  NodeMap map;
  for (const std::string& block : vb::split(mapping.substr(opening.size()), '(')) {
    std::vector<std::uint32_t> numbers;
    for (const std::string& field : vb::split(block.substr(0, block.find(')')))) {
      const auto number = parse_integer(field);
      if (!number || *number < 0 || *number > INT_MAX) return std::nullopt;
      numbers.push_back(static_cast<std::uint32_t>(*number));
    }
    if (numbers.size() != 3 || numbers[1] == 0 || numbers[2] == 0) return std::nullopt;
    map.blocks_.push_back({map.period_, numbers[0], numbers[2]});
    map.period_ += std::uint64_t{numbers[1]} * numbers[2];
  }
  return map;
}

NodeMap NodeMap::from_labels(const std::vector<std::string>& labels) {
  NodeMap map;
  std::map<std::string_view, std::uint32_t> nodes;
  for (const std::string& label : labels) {
    map.blocks_.push_back({map.period_++, nodes.emplace(label, nodes.size()).first->second, 1});
  }
  return map;
}

NodeMap NodeMap::split(const std::vector<std::string>& labels, std::uint32_t ranks) const {
  std::map<std::uint32_t, std::size_t> dealt;
  std::vector<std::string> parts;
  for (std::uint32_t rank = 0; rank < ranks; ++rank) {
    const std::uint32_t node = (*this)[rank];
    parts.push_back(fmt::format("{} {}", node, labels[dealt[node]++ % labels.size()]));
  }
  return from_labels(parts);
}

std::uint32_t NodeMap::operator[](std::uint32_t rank) const {
  const std::uint64_t place = rank % period_;
  const Block& block = *(std::ranges::upper_bound(blocks_, place, {}, &Block::first_rank) - 1);
  return block.first_node + static_cast<std::uint32_t>((place - block.first_rank) / block.ranks_per_node);
}

}  // namespace vb::runtime
