// Collectives that go up and down the levels of a Hierarchy, through the segment. Long data goes in pieces,
// and each piece is one round of several steps.
//
// A group's copy of the piece lies in the ring of its head. On the way up it is the reduction of the copies
// of the group's parts, and takes the place of the first of those. On the way down it is copied from the
// level above, so the data enters each package and each L3 cache once. The head alone writes a short copy. Up
// to 32 ranks of the group write a slice each of a long one.
//
// With short data a rank reads at most 7 flags for each level on the way up, and one on the way down.
#include "coll/shm/trees.hpp"

#include "base/counter.hpp"
#include "coll/algorithms.hpp"
#include "coll/shm/segment.hpp"

namespace vb::coll {
namespace {

using Round = ShmCollSegment::Round;

Counter package_bytes{
    Category::coll, "coll_shared_package_bytes",
    "Bytes that a broadcast, or the result of a reduction, has brought to this rank from the "
    "shared memory of a rank in another package."};

constexpr std::size_t least_slice = 2048, most_slices = 32;
// A broadcast's levels work on different pieces at once, so its pieces are shorter.
constexpr std::size_t bcast_piece = 32 << 10, reduction_piece = 128 << 10;

// A group's copy of a piece. Each slice is complete once its writer has published `step`.
class GroupCopy {
 public:
  GroupCopy(Hierarchy::Group group, int step, std::size_t size, std::size_t unit)
      : group_(group), step_(step), size_(size), slice_(std::max<std::size_t>(size, 1)) {
    if (size < 2 * least_slice || group.size() == 1) return;
    const auto most = static_cast<int>(std::min({size / least_slice, most_slices, group.size()}));
    slice_ = Parts::even(Buffer::raw(nullptr, size), most, unit).block;
    slices_ = (size + slice_ - 1) / slice_;
    stride_ = group.size() / slices_;
  }
  int head() const { return group_[0]; }

  struct Slice {
    std::size_t from, size;
  };
  // What the group's rank of that index writes.
  std::optional<Slice> slice_of(std::size_t index) const {
    if (index != 0 && (slices_ == 1 || index % stride_ != 0 || index / stride_ >= slices_))
      return std::nullopt;
    const std::size_t from = index == 0 ? 0 : index / stride_ * slice_;
    return Slice{from, std::min(slice_, size_ - from)};
  }
  auto wait_for(Round& round, Slice wanted) const {
    const std::size_t first = slices_ == 1 ? 0 : wanted.from / slice_;
    const std::size_t end = slices_ == 1 ? 1 : (wanted.from + wanted.size - 1) / slice_ + 1;
    return round.wait_for_each(first, end, step_,
                               [this](std::size_t slice) { return group_[slice * stride_]; });
  }

 private:
  Hierarchy::Group group_;
  int step_;
  std::size_t size_, slice_, slices_ = 1, stride_ = 1;
};

// Step 1 publishes a rank's own data, and step 2 + i its work on level i.
GroupCopy top_of(const Hierarchy& tree, std::size_t size, std::size_t unit) {
  return {tree.levels.back().group, static_cast<int>(tree.levels.size()) + 1, size, unit};
}

// Without a reducer there is no data.
Task go_up(Round& round, const Hierarchy& tree, const Reducer* reducer, const Buffer& own) {
  const std::size_t unit = reducer != nullptr ? reducer->unit() : 1;
  co_await round.wait_for_space();
  round.put(own);
  round.publish();
  int step = 1;
  for (const Hierarchy::Level& level : tree.levels) {
    const auto slice = GroupCopy(level.group, ++step, own.size, unit).slice_of(level.index);
    if (!slice) continue;
    std::array<const std::byte*, Hierarchy::fan_in> operands;
    for (std::size_t i = 0; i < level.parts.size(); ++i) {
      const GroupCopy part(level.parts[i], step - 1, own.size, unit);
      co_await part.wait_for(round, *slice);
      operands[i] = round.of(part.head()) + slice->from;
    }
    if (slice->size != 0 && level.parts.size() > 1)
      reducer->combine_all({operands.data(), level.parts.size()}, round.of(level.group[0]) + slice->from,
                           slice->size);
    round.publish(step);
  }
}

// A slice of a head's ring is overwritten only once that slice of `source` is complete, and so after every
// read of it on the way up.
Task go_down(const Team& team, Round& round, GroupCopy source, const Buffer& result) {
  const ShmCollSegment& segment = *team.segment;
  const auto count_read = [&](std::size_t size) {
    if (segment.places[source.head()].package != segment.places[team.rank].package)
      package_bytes.add_on(team.call->channel->index, size);
  };
  int step = Round::most_steps / 2;
  for (auto level = segment.hardware.levels.rbegin(); level != segment.hardware.levels.rend(); ++level) {
    ++step;
    if (!level->is_hardware || level->group.size() == 1 ||
        segment.hardware.contains(level->group, source.head()))
      continue;
    const GroupCopy copy(level->group, step, result.size, 1);
    if (const auto slice = copy.slice_of(level->index)) {
      co_await round.wait_for_space();
      co_await source.wait_for(round, *slice);
      copy_bytes(round.of(copy.head()) + slice->from, round.of(source.head()) + slice->from, slice->size);
      count_read(slice->size);
      round.publish(step);
    }
    source = copy;
  }
  co_await source.wait_for(round, {0, result.size});
  result.unpack(0, result.size, round.of(source.head()));
  count_read(result.size);
}

Task reduce_piece(const Team& team, const Hierarchy& tree, const Reduction& piece, std::size_t total,
                  int root) {
  Round round(team, piece.size, total);
  const Buffer in = piece.at(piece.in), out = piece.at(piece.out);
  const GroupCopy top = top_of(tree, piece.size, piece.reducer != nullptr ? piece.reducer->unit() : 1);
  co_await go_up(round, tree, piece.reducer, in);
  if (root == all_ranks) {
    co_await go_down(team, round, top, out);
  } else if (root == team.rank) {
    co_await top.wait_for(round, {0, piece.size});
    out.unpack(0, piece.size, round.of(top.head()));
  }
  if (root == all_ranks || root == team.rank) round.all_have_entered();
}

}  // namespace

Task barrier_by_tree(Team team, int root) {
  static constexpr Reduction no_data{};
  co_await reduce_piece(team, team.segment->hardware, no_data, 0, root);
}

Task reduce_by_tree(Team team, Reduction job, int root) {
  const Hierarchy& tree = job.reducer->is_exact() ? team.segment->hardware : team.segment->subtrees;
  const std::size_t most = std::min(reduction_piece, team.segment->round_capacity());
  const std::size_t step = job.size <= most ? job.size : job.piece(most);
  std::size_t done = 0;
  do {
    const Reduction piece{job.reducer, job.in + done, Buffer::offset(job.out, static_cast<Count>(done)),
                          std::min(step, job.size - done)};
    co_await reduce_piece(team, tree, piece, job.size, root);
    done += piece.size;
  } while (done < job.size);
}

Task bcast_by_tree(Team team, Buffer data, int root) {
  std::size_t done = 0;
  do {
    const Buffer piece = clip(data, done, std::min(bcast_piece, team.segment->round_capacity()));
    Round round(team, piece.size, data.size);
    if (team.rank == root) {
      co_await round.wait_for_space();
      round.put(piece);
      round.publish();
    } else {
      co_await go_down(team, round, {{&root, 1}, 1, piece.size, 1}, piece);
    }
    done += piece.size;
  } while (done < data.size);
}

}  // namespace vb::coll
