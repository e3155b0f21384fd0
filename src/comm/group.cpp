#include "comm/group.hpp"

#include <algorithm>
#include <numeric>

#include "mpi_types.h"
#include "runtime/remote_jobs.hpp"
#include "runtime/runtime.hpp"

namespace vb::comm {
namespace {

Group& empty = *new Group(0, 1, 0, handle_number(MPI_GROUP_EMPTY));

// The members of `group` that are in `other`, or those that are not.
std::vector<Peer> filter(const Group& group, const Group& other, bool shared) {
  std::vector<Peer> kept;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (other.contains(group[rank]) == shared) kept.push_back(group[rank]);
  }
  return kept;
}

void check_distinct(std::span<const int> ranks) {
  std::vector<int> sorted(ranks.begin(), ranks.end());
  std::sort(sorted.begin(), sorted.end());
  const auto twice = std::adjacent_find(sorted.begin(), sorted.end());
  if (twice != sorted.end())
    throw_mpi_error(MPI_ERR_RANK, "rank {} is named twice; name each rank once", *twice);
}

// How many ranks the triple names. Its last need not be a rank, so long as the stride steps over it.
int checked_length(const Group& group, const int (&range)[3]) {
  const auto [first, last, stride] = range;
  if (stride == 0 || (stride > 0 ? first > last : first < last)) {
    throw_mpi_error(MPI_ERR_ARG, "a stride of {} does not lead from rank {} to rank {}; correct the range",
                    stride, first, last);
  }
  const Count steps = (Count{last} - first) / stride;
  check_rank(group, first);
  check_rank(group, first + steps * stride);
  return static_cast<int>(steps) + 1;
}

}  // namespace

bool Group::has_remote_job_peers() const {
  if (size_ == 0) return false;
  return runtime::in_remote_job(members_.empty() ? std::max((*this)[0], (*this)[size_ - 1]) : highest_);
}

Group::Group(std::vector<Peer> members) : Object(object_kind), size_(static_cast<int>(members.size())) {
  if (size_ > 0) first_ = members[0];
  if (size_ > 1) stride_ = static_cast<int>(members[1] - members[0]);
  const auto uneven = [this](Peer left, Peer right) { return static_cast<int>(right - left) != stride_; };
  if (std::adjacent_find(members.begin(), members.end(), uneven) == members.end()) return;
  members_ = std::move(members);
  members_.shrink_to_fit();
  highest_ = std::ranges::max(members_);
  rising_ = std::ranges::is_sorted(members_);
  const auto own = std::ranges::find(members_, runtime::self());
  own_rank_ = own != members_.end() ? static_cast<int>(own - members_.begin()) : MPI_UNDEFINED;
}

int Group::rank_of(Peer peer) const {
  if (members_.empty()) {
    const auto distance = static_cast<int>(peer - first_);
    const int rank = distance / stride_;
    return distance % stride_ == 0 && rank >= 0 && rank < size_ ? rank : MPI_UNDEFINED;
  }
  if (peer == runtime::self()) return own_rank_;
  if (rising_) {
    const auto place = std::ranges::lower_bound(members_, peer);
    return place != members_.end() && *place == peer ? static_cast<int>(place - members_.begin())
                                                     : MPI_UNDEFINED;
  }
  std::call_once(indexed_, [this] {
    by_peer_.resize(members_.size());
    std::iota(by_peer_.begin(), by_peer_.end(), 0);
    std::ranges::sort(by_peer_, {}, [this](int rank) { return members_[rank]; });
  });
  const auto found =
      std::partition_point(by_peer_.begin(), by_peer_.end(), [&](int rank) { return members_[rank] < peer; });
  return found != by_peer_.end() && members_[*found] == peer ? *found : MPI_UNDEFINED;
}

std::vector<Peer> Group::members() const { return filter(*this, empty, false); }

Ref<Group> Group::derive(std::vector<Peer> members) const {
  if (members.empty()) return &empty;
  auto group = make<Group>(std::move(members));
  group->session = session;
  return group;
}

Ref<Group> Group::slice(int first, int stride, int count) const {
  if (members_.empty() && count > 1) {
    auto group = make<Group>((*this)[first], stride_ * stride, count);
    group->session = session;
    return group;
  }
  std::vector<Peer> members(count);
  for (int i = 0; i < count; ++i) members[i] = (*this)[first + i * stride];
  return derive(std::move(members));
}

Group& empty_group() { return empty; }

void check_rank(const Group& group, Count rank) {
  if (rank >= 0 && rank < group.size()) return;
  throw_mpi_error(MPI_ERR_RANK, "rank {} is not in a group of {}; use ranks from 0 and below the size", rank,
                  group.size());
}

int compare(const Group& first, const Group& second) {
  if (&first == &second) return MPI_IDENT;
  if (first.size() != second.size()) return MPI_UNEQUAL;
  int result = MPI_IDENT;
  for (int rank = 0; rank < first.size(); ++rank) {
    if (first[rank] == second[rank]) continue;
    if (!second.contains(first[rank])) return MPI_UNEQUAL;
    result = MPI_SIMILAR;
  }
  return result;
}

Ref<Group> include(const Group& group, std::span<const int> ranks) {
  std::vector<Peer> members;
  members.reserve(ranks.size());
  for (const int rank : ranks) {
    check_rank(group, rank);
    members.push_back(group[rank]);
  }
  check_distinct(ranks);
  return group.derive(std::move(members));
}

Ref<Group> include(const Group& group, RankRanges ranges) {
  if (ranges.size() == 1) return group.slice(ranges[0][0], ranges[0][2], checked_length(group, ranges[0]));
  std::vector<int> ranks;
  for (const auto& range : ranges) {
    const int length = checked_length(group, range);
    for (int i = 0; i < length; ++i) ranks.push_back(range[0] + i * range[2]);
    if (std::ssize(ranks) > group.size()) break;  // One of them is there twice already.
  }
  return include(group, ranks);
}

Ref<Group> exclude(const Group& group, std::span<const int> ranks) {
  return subtract(group, *include(group, ranks));
}

Ref<Group> exclude(const Group& group, RankRanges ranges) { return subtract(group, *include(group, ranges)); }

Ref<Group> unite(const Group& first, const Group& second) {
  std::vector<Peer> members = first.members();
  const std::vector<Peer> added = filter(second, first, false);
  members.insert(members.end(), added.begin(), added.end());
  return (first.size() > 0 ? first : second).derive(std::move(members));
}

Ref<Group> intersect(const Group& first, const Group& second) {
  return first.derive(filter(first, second, true));
}

Ref<Group> subtract(const Group& first, const Group& second) {
  return first.derive(filter(first, second, false));
}

}  // namespace vb::comm
