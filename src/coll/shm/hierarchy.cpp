#include "coll/shm/hierarchy.hpp"

#include <algorithm>
#include <numeric>

#include "coll/tree.hpp"

namespace vb::coll {
namespace {

std::vector<int> count_up(std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Joins the groups of `fine` by eights, within each group of `coarse`.
std::vector<int> join_within(const std::vector<int>& fine, const std::vector<int>& coarse) {
  std::vector<int> joined;
  int parts = 0;
  for (const int start : fine) {
    if (parts == Hierarchy::fan_in || std::ranges::binary_search(coarse, start)) parts = 0;
    if (parts++ == 0) joined.push_back(start);
  }
  return joined;
}

}  // namespace

Hierarchy::Hierarchy(std::vector<int> order, int rank)
    : order_(std::move(order)), position_(order_.size()), top_(count_up(order_.size() + 1)) {
  for (int position = 0; position < std::ssize(order_); ++position) position_[order_[position]] = position;
  own_position_ = position_[rank];
}

void Hierarchy::add(const Partition& partition, bool is_hardware) {
  while (top_ != partition) {
    Partition next = join_within(top_, partition);
    const auto end = std::ranges::upper_bound(next, own_position_);
    const auto span = [&](int low, int high) { return Group(order_).subspan(low, high - low); };
    Level& level = levels.emplace_back(Level{span(end[-1], *end), {}, own_position_ - end[-1], false});
    for (auto part = std::ranges::lower_bound(top_, end[-1]); *part != *end; ++part)
      level.parts.push_back(span(part[0], part[1]));
    top_ = std::move(next);
  }
  if (!levels.empty()) levels.back().is_hardware |= is_hardware && partition.size() > 2;
}

Hierarchy Hierarchy::of_hardware(std::span<const Place> places, int rank) {
  std::vector<int> order = count_up(places.size());
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return places[a] < places[b]; });
  Hierarchy made(order, rank);
  const auto partition_by = [&](auto key) {
    Partition starts;
    for (int at = 0; at <= std::ssize(order); ++at) {
      if (at == 0 || at == std::ssize(order) || key(places[order[at]]) != key(places[order[at - 1]]))
        starts.push_back(at);
    }
    return starts;
  };
  const Partition packages = partition_by([](Place place) { return place.package; });
  made.add(partition_by([](Place place) { return place; }), true);
  // A step through the NUMA nodes pays only if a package has too many caches for one step.
  if (join_within(made.top_, packages) != packages)
    made.add(partition_by([](Place place) { return Place{place.package, place.numa_node}; }), true);
  made.add(packages, true);
  made.add({0, static_cast<int>(order.size())}, false);
  return made;
}

Hierarchy Hierarchy::of_subtrees(std::span<const Place> places, int rank) {
  const Tree tree(static_cast<int>(places.size()));
  Hierarchy made(count_up(places.size()), rank);
  int width = 1;  // In leaves, of which the first may be pairs.
  const auto widen_to = [&](std::ptrdiff_t ranks) {
    while (width < tree.leaves && tree.first_rank(2 * width) <= ranks) width *= 2;
    Partition starts;
    for (int leaf = 0; leaf <= tree.leaves; leaf += width) starts.push_back(tree.first_rank(leaf));
    made.add(starts, false);
  };
  const std::ptrdiff_t in_cache = std::ranges::count(places, places[0]);
  // The first groups must be whole subtrees of at most `fan_in` ranks. Above them, any eight make a subtree.
  const int widest = tree.pairs == 0 ? fan_in : fan_in / 2;
  widen_to(std::min<std::ptrdiff_t>(in_cache, tree.first_rank(std::min(widest, tree.leaves))));
  widen_to(in_cache);
  widen_to(std::ranges::count(places, places[0].package, &Place::package));
  widen_to(std::ssize(places));
  return made;
}

}  // namespace vb::coll
