#include "runtime/bootstrap/node_map.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <map>

#include "base/format.hpp"

namespace vb::runtime {

class NodeMap::Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  std::optional<NodeMap> read() {
    if (!skip("(vector,")) return std::nullopt;
    do {
      if (!(skip("[") ? read_repeats() : read_block())) return std::nullopt;
    } while (skip(","));
    return skip(")") && rest_.empty() ? std::optional(std::move(map_)) : std::nullopt;
  }

 private:
  bool skip(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool read_number(std::uint32_t& number) {
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc{} && number <= INT_MAX;
  }

  bool read_block() {
    std::uint32_t first = 0, nodes = 1, ranks = 1;
    const bool read = skip("(") ? read_number(first) && skip(",") && read_number(nodes) && skip(",") &&
                                      read_number(ranks) && skip(")")
                                : read_number(first);
    if (!read || nodes == 0 || ranks == 0 || first > nodes_seen_ || ++blocks_read_ > most_blocks)
      return false;
    nodes_seen_ = std::max(nodes_seen_, first + nodes);
    map_.append(first, nodes, ranks);
    return map_.period_ <= INT_MAX;
  }

  bool read_repeats() {
    const std::string_view list = rest_;
    for (std::uint32_t round = 0, times = 1; round < times; ++round) {
      rest_ = list;
      do {
        if (!read_block()) return false;
      } while (skip(","));
      if (!skip("]x") || !read_number(times) || times == 0) return false;
    }
    return true;
  }

  static constexpr std::uint32_t most_blocks = 1 << 20;  // A short text can repeat without end.
  std::string_view rest_;
  NodeMap map_;
  std::uint32_t nodes_seen_ = 0, blocks_read_ = 0;
};

std::optional<NodeMap> NodeMap::parse(std::string_view mapping) { return Reader(mapping).read(); }

NodeMap NodeMap::from_labels(const std::vector<std::string>& labels) {
  NodeMap map;
  std::map<std::string_view, std::uint32_t> nodes;
  for (auto run = labels.begin(); run != labels.end();) {
    const auto end = std::find_if(run, labels.end(), [&](const std::string& label) { return label != *run; });
    map.append(nodes.emplace(*run, nodes.size()).first->second, 1, static_cast<std::uint32_t>(end - run));
    run = end;
  }
  return map;
}

NodeMap NodeMap::from_sizes(const std::vector<std::uint32_t>& sizes) {
  NodeMap map;
  for (std::uint32_t node = 0; node < sizes.size(); ++node) map.append(node, 1, sizes[node]);
  return map;
}

void NodeMap::append(std::uint32_t first_node, std::uint32_t nodes, std::uint32_t ranks_per_node) {
  const bool continues = !blocks_.empty() && blocks_.back().ranks_per_node == ranks_per_node &&
                         blocks_.back().first_node + nodes_in(blocks_.back()) == first_node;
  if (!continues) blocks_.push_back({period_, first_node, ranks_per_node});
  period_ += std::uint64_t{nodes} * ranks_per_node;
}

std::uint32_t NodeMap::nodes_in(const Block& block) const {
  const std::uint64_t end = &block == &blocks_.back() ? period_ : (&block + 1)->first_rank;
  return static_cast<std::uint32_t>((end - block.first_rank) / block.ranks_per_node);
}

std::string NodeMap::text() const {
  std::string text = "(vector";
  for (const Block& block : blocks_)
    text += fmt::format(",({},{},{})", block.first_node, nodes_in(block), block.ranks_per_node);
  return text + ')';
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

std::vector<std::uint32_t> NodeMap::ranks_on(std::uint32_t node, std::uint32_t ranks) const {
  std::vector<std::uint32_t> found;
  for (const Block& block : blocks_) {
    if (node < block.first_node || node - block.first_node >= nodes_in(block)) continue;
    const std::uint64_t first =
        block.first_rank + std::uint64_t{node - block.first_node} * block.ranks_per_node;
    for (std::uint64_t run = first; run < ranks; run += period_) {
      const std::uint64_t end = std::min<std::uint64_t>(run + block.ranks_per_node, ranks);
      for (std::uint64_t rank = run; rank < end; ++rank) found.push_back(static_cast<std::uint32_t>(rank));
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace vb::runtime
