#include "coll/nodes.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "runtime/runtime.hpp"

namespace vb::coll {

Nodes::Nodes(int ranks, const std::function<std::uint32_t(int)>& label) : members(ranks), first{0} {
  std::unordered_map<std::uint32_t, int> numbers;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [entry, added] = numbers.try_emplace(label(rank), count());
    if (added) {
      leaders.push_back(rank);
      first.push_back(0);
    }
    locations.push_back({entry->second, first[entry->second + 1]++});
  }
  std::partial_sum(first.begin(), first.end(), first.begin());
  for (int rank = 0; rank < ranks; ++rank)
    members[first[locations[rank].node] + locations[rank].rank_in_node] = rank;
  consecutive = std::is_sorted(members.begin(), members.end());
}

std::shared_ptr<const Nodes> Nodes::of(const Ref<comm::Group>& group) {
  const auto label = [&](int rank) { return runtime::node_of((*group)[rank]); };
  int together = 1;
  while (together < group->size() && label(together) == label(0)) ++together;
  if (together == group->size()) return nullptr;

  static constinit SpinLock lock;
  static auto& known = *new std::unordered_map<const comm::Group*, std::weak_ptr<const Nodes>>;
  const Guard guard(lock);
  auto nodes = known[group.get()].lock();
  if (nodes) return nodes;
  // The deleter holds the group, so that no other takes its address while the entry exists.
  nodes.reset(new Nodes(group->size(), label), [group](const Nodes* unused) {
    delete unused;
    const Guard erasing(lock);
    if (const auto entry = known.find(group.get()); entry != known.end() && entry->second.expired())
      known.erase(entry);
  });
  known[group.get()] = nodes;
  return nodes;
}

}  // namespace vb::coll
