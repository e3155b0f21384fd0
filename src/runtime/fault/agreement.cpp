#include "runtime/fault/agreement.hpp"

#include <algorithm>
#include <utility>

namespace vb::runtime {

void Ballot::combine(const Ballot& other) {
  for (std::size_t group = 0; group < values.flags.size(); ++group)
    values.flags[group] &= other.values.flags[group];
  if (other.values.context > values.context) {
    values.context = other.values.context;
    values.sequence = other.values.sequence;
  }
  values.channels = std::min(values.channels, other.values.channels);
  std::ranges::set_union(std::exchange(failed, {}), other.failed, std::back_inserter(failed));
  std::ranges::set_intersection(std::exchange(acknowledged, {}), other.acknowledged,
                                std::back_inserter(acknowledged));
}

void Agreement::receive(int from, Kind kind, const Ballot& ballot) {
  if (kind != Kind::decision) waiting_.insert(from);
  if (has_decided_ || kind == Kind::question) return;
  if (kind == Kind::decision) {
    ballot_ = ballot;
    has_decided_ = true;
    waiting_.erase(from);
  } else {
    ballot_.combine(ballot);
    contributed_.insert(from);
  }
}

void Agreement::note_death(int member) {
  dead_.insert(member);
  const auto place = std::ranges::lower_bound(ballot_.failed, member);
  if (!has_decided_ && (place == ballot_.failed.end() || *place != member))
    ballot_.failed.insert(place, member);
}

int Agreement::lowest_live() const {
  int lowest = 0;
  while (dead_.contains(lowest)) ++lowest;
  return lowest;
}

// The root is its own.
int Agreement::parent() const {
  for (int ancestor = me_; ancestor > 0;) {
    if (!dead_.contains(ancestor = (ancestor - 1) / 2)) return ancestor;
  }
  return lowest_live();
}

void Agreement::add_live_below(int member, std::vector<int>& found) const {
  for (const std::int64_t child : {2L * member + 1, 2L * member + 2}) {
    if (child >= size_ || child == me_) continue;
    dead_.contains(static_cast<int>(child)) ? add_live_below(static_cast<int>(child), found)
                                            : found.push_back(static_cast<int>(child));
  }
}

void Agreement::advance(const Send& send) {
  if (!has_decided_) {
    std::vector<int> children;
    add_live_below(me_, children);
    if (me_ != 0 && me_ == lowest_live()) add_live_below(0, children);
    std::erase_if(children, [&](int child) { return contributed_.contains(child); });
    for (const int child : children) {
      if ((child - 1) / 2 != me_ && asked_.insert(child).second) send(child, Kind::question, {});
    }
    if (!children.empty()) return;
    if (const int to = parent(); to != me_) {
      if (std::exchange(contributed_to_, to) != to) send(to, Kind::contribution, ballot_);
      return;
    }
    has_decided_ = true;
  }
  for (const int member : std::exchange(waiting_, {})) {
    if (!dead_.contains(member)) send(member, Kind::decision, ballot_);
  }
}

}  // namespace vb::runtime
