// Long data in segments along a tree in which no rank has over two children, so that all levels work at once.
// Each rank sends and receives about n bytes.
//
// The pipeline is a chain of p - 1 links. The double tree (Sanders, Speck and Traeff) is two binary trees of
// depth log p, which carry half of the data each. A rank with children in one is a leaf of the other.
//
// A reduction combines the operands in another order than that of tree.hpp.
#include <bit>

#include "coll/algorithms.hpp"
#include "coll/pipeline.hpp"

namespace vb::coll {
namespace {

struct Branches {
  int parent = -1;
  int count = 0;
  std::array<int, 2> children{};
};

// Positions count from the root, round the ring.
int position_in(const Team& team, int root) {
  return team.rank >= root ? team.rank - root : team.rank - root + team.size;
}
int rank_at(const Team& team, int root, int position) {
  return team.neighbour(position - position_in(team, root));
}

Branches chain(const Team& team, int root) {
  const int position = position_in(team, root);
  return {position > 0 ? team.neighbour(-1) : -1, position + 1 < team.size ? 1 : 0, {team.neighbour(1)}};
}

// The root's one child is the top of a search tree of the numbers 1 to p - 1, in which the odd ones are
// leaves. In the first tree a rank's number is its position. In the second it is that of the next position.
Branches binary_tree(const Team& team, int root, bool is_second) {
  const int last = team.size - 1, position = position_in(team, root);
  const auto rank_of = [&](int number) {
    return rank_at(team, root, !is_second ? number : number == 1 ? last : number - 1);
  };
  // 0 if there is no such child.
  const auto child = [last](int number, bool is_right) {
    int step = (number & -number) / 2;
    while (is_right && step > last - number) step /= 2;
    return step == 0 ? 0 : is_right ? number + step : number - step;
  };
  int at = static_cast<int>(std::bit_floor(static_cast<unsigned>(last)));
  if (position == 0) return {-1, 1, {rank_of(at)}};
  const int own = is_second ? position % last + 1 : position;
  Branches branches{root};
  for (; at != own; at = child(at, own > at)) branches.parent = rank_of(at);
  for (const int number : {child(own, false), child(own, true)}) {
    if (number != 0) branches.children[branches.count++] = rank_of(number);
  }
  return branches;
}

// Even and odd segments travel independently, so a link carries one while the other's handshake is under way.
// The first segment is half as long as the others, which keeps the two from starting and ending together.
struct Segments {
  Segments(const Team& team, std::size_t size, std::size_t unit)
      : count(team.plan.segments), halves{size / unit, unit, 0, 2 * count - 1} {}
  std::size_t start(int index) const { return halves.start(std::max(2 * index - 1, 0)); }
  std::size_t size(int index) const { return start(index + 1) - start(index); }
  std::size_t longest() const { return std::min(halves.units, halves.units / count * 2 + 2) * halves.unit; }

  int count;
  EvenSplit halves;
};

Task bcast_along(Team team, Branches branches, Buffer data) {
  const Segments segments(team, data.size, 1);
  const auto segment = [&](int index) { return data.slice(segments.start(index), segments.size(index)); };
  Exchange even(team), odd(team);
  for (int index = -2; index < segments.count; ++index) {
    Exchange& exchange = index % 2 == 0 ? even : odd;
    co_await exchange;
    if (branches.parent >= 0 && index + 2 < segments.count)
      exchange.receive(branches.parent, segment(index + 2));
    for (int i = 0; index >= 0 && i < branches.count; ++i)
      exchange.send(branches.children[i], segment(index));
  }
  co_await even;
  co_await odd;
}

Task reduce_along(Team team, Branches branches, Reduction job) {
  const Segments segments(team, job.size, job.reducer->unit());
  // The even and the odd segments each have room for their result, and for an operand from each child.
  const Scratch scratch(branches.count == 0 ? 0 : 6 * segments.longest(), team.call->scratch);
  const auto room = [&](int index, int place) {
    return scratch.data + (index % 2 * 3 + place) * segments.longest();
  };
  Exchange even(team), odd(team);
  for (int index = -2; index < segments.count; ++index) {
    Exchange& exchange = index % 2 == 0 ? even : odd;
    co_await exchange;
    if (index >= 0) {
      Buffer partial = Buffer::raw(job.in + segments.start(index), segments.size(index));
      for (int i = 0; i < branches.count && partial.size != 0; ++i) {
        std::byte* const result = branches.parent < 0 ? job.out + segments.start(index) : room(index, 2);
        job.reducer->combine(partial.base, room(index, i), result, partial.size);
        partial.base = result;
      }
      if (branches.parent >= 0) exchange.send(branches.parent, partial);
    }
    for (int i = 0; index + 2 < segments.count && i < branches.count; ++i)
      exchange.receive(branches.children[i], Buffer::raw(room(index + 2, i), segments.size(index + 2)));
  }
  co_await even;
  co_await odd;
}

// `along(branches, half)` returns the task for one tree. No edge is in both, if there are over two ranks.
Task on_both_trees(Team team, int root, auto along) {
  TaskGroup trees(team);
  for (const int half : {0, 1}) trees.start(along(binary_tree(team, root, half == 1), half));
  co_await trees.join();
}

}  // namespace

Task bcast_pipeline(Team team, Buffer data, int root) { return bcast_along(team, chain(team, root), data); }

Task reduce_pipeline(Team team, Reduction job, int root) {
  return reduce_along(team, chain(team, root), job);
}

Task bcast_double_tree(Team team, Buffer data, int root) {
  if (team.size == 2) return bcast_pipeline(team, data, root);
  return on_both_trees(team, root, [=](const Branches& branches, int half) {
    return bcast_along(team, branches, Parts::even(data, 2)[half]);
  });
}

Task reduce_double_tree(Team team, Reduction job, int root) {
  if (team.size == 2) return reduce_pipeline(team, job, root);
  return on_both_trees(team, root, [=](const Branches& branches, int half) {
    return reduce_along(team, branches, job.segment(half, 2));
  });
}

}  // namespace vb::coll
