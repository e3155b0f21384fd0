#include "io/aggregators.hpp"

#include <bit>

namespace vb::io {

Count aggregator_count(const FileHints& hints, const coll::Nodes* nodes, int ranks) {
  const Count per_node = hints.per_node != 0 ? hints.per_node : hints.cb_nodes != 0 ? ranks : 2;
  Count count = nodes == nullptr ? std::min<Count>(per_node, ranks) : 0;
  for (int node = 0; nodes != nullptr && node < nodes->count(); ++node)
    count += std::min<Count>(per_node, nodes->size(node));
  if (hints.cb_nodes != 0) return std::min(count, hints.cb_nodes);
  const Count servers = hints.striping.factor;
  if (servers <= 0 || hints.per_node != 0) return count;
  if (count >= servers) return count / servers * servers;
  // A prime number of servers must not leave one aggregator.
  for (Count divisor = count; 2 * divisor >= count; --divisor) {
    if (servers % divisor == 0) return divisor;
  }
  return count;
}

std::vector<int> choose_aggregators(Count count, const coll::Nodes* nodes, int ranks) {
  const coll::Nodes one(
      nodes != nullptr ? 1 : ranks, [](int) { return 0U; }, 0);
  const coll::Nodes& all = nodes != nullptr ? *nodes : one;
  // Each round gives one more to every node that has a rank to spare, or to as many as are still needed.
  std::vector<Count> shares(all.count());
  std::vector<std::pair<int, Count>> chosen;
  for (Count round = 0; std::ssize(chosen) < count; ++round) {
    std::vector<int> spare;
    for (int node = 0; node < all.count(); ++node) {
      if (all.size(node) > round) spare.push_back(node);
    }
    const Count taken = std::min(count - std::ssize(chosen), std::ssize(spare));
    for (Count i = 0; i < taken; ++i) {
      const int node = spare[i * std::ssize(spare) / taken];
      chosen.emplace_back(node, shares[node]++);
    }
  }
  const std::vector<int> members = all.members();
  std::vector<int> aggregators;
  aggregators.reserve(chosen.size());
  for (const auto& [node, index] : chosen)
    aggregators.push_back(members[all.first[node] + index * all.size(node) / shares[node]]);
  return aggregators;
}

Count domain_size(const FileHints& hints, Count range) {
  const Count unit = hints.striping.unit;
  // Lustre deals single stripes to its servers, and GPFS locks single blocks.
  if (unit > 0)
    return hints.striping.factor > 1 ? unit : std::max(hints.cb_buffer_size / unit, Count{1}) * unit;
  const auto even_part = static_cast<Count>(
      std::bit_ceil<std::uint64_t>(std::min(range / hints.cb_nodes, hints.cb_buffer_size)));
  return std::min(std::max<Count>(even_part, 64 << 10), hints.cb_buffer_size);
}

}  // namespace vb::io
