// Recursive multiplying: on each level of tree.hpp, the k parts of a group exchange at once. That is log_k p
// rounds for any p, with no extra round for the ranks beyond a power of two.
//
// In allreduce a rank gets the whole vector from each other part. In reduce-scatter the ranks of a part hold
// a slice each of the part's result, and pass them on so that the ranks of the group hold a slice each of the
// group's. Allgather does the same backwards. A rank then moves about (1 + 1 / k^2) n bytes, and nearly all
// of them on level 0, among ranks that lie close together.
#include <optional>

#include "coll/algorithms.hpp"
#include "coll/algorithms/operands.hpp"
#include "coll/tree.hpp"

namespace vb::coll {
namespace {

struct ByteRange {
  std::size_t from, to;
  std::size_t size() const { return to - from; }
};

// How some ranks divide the vector: evenly, except that the whole team does so as the caller has asked.
//
// Each group starts its slices at another of its ranks. Otherwise the ranks of one switch would all send to
// the same few places of every part, and static routing would put those messages on the same few links.
class Slices {
 public:
  Slices(const Team& team, const Parts& asked, EvenSplit even, int low, int high)
      : asked_(high - low == team.size ? &asked : nullptr), even_(even), size_(high - low) {
    const std::uint32_t golden_fraction = static_cast<std::uint32_t>(low / size_) * 0x9e3779b9U;
    turn_ = static_cast<int>(std::uint64_t{golden_fraction} * size_ >> 32);
    even_.low = low;
    even_.high = high;
    if (low <= even.idle && even.idle < high) even_.idle = turned(even.idle, turn_);
  }
  ByteRange of(int rank) const { return {start(turned(rank, turn_)), start(turned(rank, turn_) + 1)}; }
  // Calls `visit(rank, shared)` for each rank whose slice has bytes in common with `range`.
  void for_overlaps(ByteRange range, auto visit) const {
    int place = even_.low;
    for (int end = even_.high; place < end;) {
      const int middle = place + (end - place) / 2;
      start(middle + 1) <= range.from ? place = middle + 1 : end = middle;
    }
    for (; place < even_.high && start(place) < range.to; ++place) {
      const ByteRange shared{std::max(start(place), range.from), std::min(start(place + 1), range.to)};
      if (shared.size() != 0) visit(turned(place, size_ - turn_), shared);
    }
  }

 private:
  int turned(int rank, int by) const {
    return even_.low + static_cast<int>((Count{rank} - even_.low + by) % size_);
  }
  std::size_t start(int place) const { return asked_ != nullptr ? asked_->start(place) : even_.start(place); }

  const Parts* asked_;
  EvenSplit even_;
  int size_, turn_;
};

// What one rank exchanges on a level. Its wide slice is the one within its part, and its narrow slice the one
// within the whole group.
struct Regrouping {
  struct Piece {
    int rank, part;
    ByteRange range;
  };

  Regrouping(const Team& team, const Levels::Group& group, const Parts& asked, EvenSplit even) {
    const auto slices_of = [&](int part) {
      return Slices(team, asked, even, group.first(part), group.first(part + 1));
    };
    const Slices of_group(team, asked, even, group.low(), group.high());
    wide = slices_of(group.own).of(team.rank);
    narrow = of_group.of(team.rank);
    of_group.for_overlaps(wide, [&](int rank, ByteRange range) {
      of_wide.push_back({rank, group.own, range});
    });
    // The parts start with different partners, so that none is swamped.
    std::rotate(of_wide.begin(), of_wide.begin() + std::ssize(of_wide) * group.own / group.parts,
                of_wide.end());
    for (int step = 0; step < group.parts; ++step) {
      const int part = (group.own + step) % group.parts;
      slices_of(part).for_overlaps(narrow, [&](int rank, ByteRange range) {
        of_narrow.push_back({rank, part, range});
      });
    }
  }

  ByteRange wide, narrow;
  Array<Piece> of_wide;    // With the ranks that have each piece in their narrow slices.
  Array<Piece> of_narrow;  // With the ranks that have it in their wide ones, from every part.
};

// The only rank that wants nothing of the result, or -1. It is spared the work of the lower levels too.
int idle_rank(const Team& team, const Parts& parts) {
  int idle = -1;
  for (int rank = 0; parts.starts != nullptr && rank < team.size; ++rank) {
    if (parts.size(rank, rank + 1) == 0 && std::exchange(idle, rank) >= 0) return -1;
  }
  return idle;
}

}  // namespace

// Parts differ in size by up to a factor of two, so a rank may serve two ranks of another part, or none.
Task allreduce_recursive_multiplying(Team team, Reduction job) {
  const Levels levels(team.size, team.plan.radix);
  const std::byte* partial = job.in;
  Exchange exchange(team);
  for (int level = 0; level < levels.count(); ++level) {
    const Levels::Group group = levels.group(level, team.rank);
    if (group.parts == 1) continue;
    const Operands operands(team, group, partial, job.size);
    const int index = team.rank - group.first(group.own);
    for (int step = 1; step < group.parts; ++step) {
      const int part = (group.own + step) % group.parts;
      for (int theirs = index; theirs < group.size(part); theirs += group.size(group.own))
        exchange.send(group.first(part) + theirs, job.at(partial));
      exchange.receive(group.first(part) + index % group.size(part), job.at(operands[part]));
    }
    co_await exchange;
    job.reducer->combine_all(operands, job.out, job.size);
    partial = job.out;
  }
}

Task reduce_scatter_recursive_multiplying(Team team, Reduction job, Parts in) {
  const Levels levels(team.size, team.plan.radix);
  const std::size_t unit = job.reducer->unit();
  const EvenSplit even{job.size / unit, unit, 0, 0, idle_rank(team, in)};
  std::array<std::optional<Scratch>, 2> results;  // Of this level and the one below.
  const std::byte* partial = job.in;
  Exchange exchange(team);
  for (int level = 0; level < levels.count(); ++level) {
    const Levels::Group group = levels.group(level, team.rank);
    if (group.parts == 1) continue;
    const Regrouping step(team, group, in, even);
    const std::size_t size = step.narrow.size();
    // On level 0 this rank has its part's operand already.
    const std::byte* const own =
        level == 0 ? partial + step.narrow.from : results[level % 2].emplace(size, team.call->scratch).data;
    const Operands operands(team, group, own, size);
    const auto in_wide = [&](ByteRange range) {
      return Buffer::raw(partial + (range.from - step.wide.from), range.size());
    };
    for (const auto& [rank, part, range] : step.of_narrow) {
      const Buffer place = Buffer::raw(operands[part] + (range.from - step.narrow.from), range.size());
      rank == team.rank ? team.copy(in_wide(range), place) : exchange.receive(rank, place);
    }
    for (const auto& [rank, part, range] : step.of_wide) {
      if (rank != team.rank) exchange.send(rank, in_wide(range));
    }
    co_await exchange;
    const bool is_last = level == levels.count() - 1;
    if (level == 0 && !is_last) results[0].emplace(size, team.call->scratch);
    std::byte* const result = is_last ? job.out : results[level % 2]->data;
    if (size != 0) job.reducer->combine_all(operands, result, size);
    partial = result;
  }
}

Task allgather_recursive_multiplying(Team team, Buffer mine, Parts all) {
  team.copy(mine, all[team.rank]);
  const Levels levels(team.size, team.plan.radix);
  Exchange exchange(team);
  for (int level = levels.count() - 1; level >= 0; --level) {
    const Regrouping step(team, levels.group(level, team.rank), all, {all.all.size, 1, 0, 0});
    for (const auto& [rank, part, range] : step.of_wide) {
      if (rank != team.rank) exchange.receive(rank, all.all.slice(range.from, range.size()));
    }
    for (const auto& [rank, part, range] : step.of_narrow) {
      if (rank != team.rank) exchange.send(rank, all.all.slice(range.from, range.size()));
    }
    co_await exchange;
  }
}

}  // namespace vb::coll
