#include "coll/nodes.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "runtime/remote_jobs.hpp"

namespace vb::coll {

Nodes::Nodes(int ranks, Label label, int own_rank) : first{0}, label_(std::move(label)) {
  const std::uint32_t own_label = label_(own_rank);
  for (int rank = 0; rank < ranks; ++rank) {
    if (label_(rank) == own_label) local.push_back(rank);
  }
  const int own_index = rank_in_node(own_rank);
  std::unordered_map<std::uint32_t, int> numbers;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [entry, added] = numbers.try_emplace(label_(rank), count());
    const auto [its_label, node] = *entry;
    if (added) {
      leaders.push_back(rank);
      counterparts.push_back(rank);
      first.push_back(0);
      by_label_.push_back({its_label, node});
    }
    if (first[node + 1]++ == own_index) counterparts[node] = rank;
    if (node != count() - 1) consecutive = false;
  }
  own = numbers[own_label];
  least = *std::min_element(first.begin() + 1, first.end());
  most = *std::max_element(first.begin() + 1, first.end());
  if (own_index >= least) counterparts = std::vector<int>();
  std::partial_sum(first.begin(), first.end(), first.begin());
  std::ranges::sort(by_label_, {}, &Entry::label);
}

std::vector<int> Nodes::members() const {
  std::vector<int> all(first.back());
  std::vector<int> next = first;
  for (int rank = 0; rank < first.back(); ++rank) all[consecutive ? rank : next[node_of(rank)]++] = rank;
  return all;
}

static Nodes::Label label_for(const comm::Group& group) {
  if (!group.has_remote_job_peers()) return [&group](int rank) { return runtime::node_of(group[rank]); };
  std::unordered_map<std::uint64_t, std::uint32_t> numbers;
  std::vector<std::uint32_t> labels;
  for (const std::uint64_t key : runtime::node_keys(group.members()))
    labels.push_back(numbers.try_emplace(key, numbers.size()).first->second);
  return [labels = std::move(labels)](int rank) { return labels[rank]; };
}

std::shared_ptr<const Nodes> Nodes::of(const Ref<comm::Group>& group) {
  const Label label = label_for(*group);
  int together = 1;
  while (together < group->size() && label(together) == label(0)) ++together;
  if (together == group->size()) return nullptr;

  static constinit SpinLock lock;
  static auto& known = *new std::unordered_map<const comm::Group*, std::weak_ptr<const Nodes>>;
  const Guard guard(lock);
  auto nodes = known[group.get()].lock();
  if (nodes) return nodes;
  // The deleter holds the group, so that no other takes its address while the entry exists.
  nodes.reset(new Nodes(group->size(), label, group->rank_of(runtime::self())), [group](const Nodes* unused) {
    delete unused;
    const Guard erasing(lock);
    if (const auto entry = known.find(group.get()); entry != known.end() && entry->second.expired())
      known.erase(entry);
  });
  known[group.get()] = nodes;
  return nodes;
}

}  // namespace vb::coll
