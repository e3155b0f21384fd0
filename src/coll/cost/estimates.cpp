#include "coll/cost/estimates.hpp"

#include <bit>
#include <limits>

#include "coll/tree.hpp"

namespace vb::coll::cost {
namespace {

constexpr Estimate unknown{std::numeric_limits<double>::infinity()};
// A greater radix would connect a rank to more peers than its adapter caches well.
constexpr int most_radix = 32;
// More segments or leaders have costs that the model lacks, so they must take under this share of the time.
constexpr double clear_gain = 0.96;
// A segment of a tree is one message. One of an algorithm with stages is a whole collective in each.
constexpr double least_in_tree = 4 << 10, least_in_stages = 64 << 10;
constexpr int most_segments = 4096;
// A longer segment of a reduction would need scratch space that malloc takes fresh from the kernel each time.
constexpr double longest_reduced = 4 << 20;

// One level of tree.hpp.
struct Level {
  bool is_first, is_last;
  double others;             // The parts of a group, less one.
  double largest, smallest;  // The ranks of a part.
  double ranks;              // Of the largest group.
};

// The sum of `time(level)`.
Estimate with_radix(const Problem& problem, int radix, bool aligned, auto time) {
  const Levels levels(problem.shape.ranks, radix, aligned);
  Estimate sum{0, {.radix = static_cast<std::uint8_t>(radix)}};
  for (int level = 0; level < levels.count(); ++level) {
    const Levels::Group first = levels.group(level, 0), last = levels.group(level, problem.shape.ranks - 1);
    sum.time += time(Level{level == 0, level == levels.count() - 1, first.parts - 1.0, 1.0 * first.size(0),
                           1.0 * (aligned ? first.size(0) : last.size(last.parts - 1)), 1.0 * first.high()});
  }
  return sum;
}

Estimate over_levels(const Problem& problem, bool aligned, auto time) {
  Estimate best = unknown;
  for (int radix = 2; radix <= most_radix && radix / 2 < std::max(problem.shape.ranks, 2); radix *= 2)
    best.improve(with_radix(problem, radix, aligned, time));
  return best;
}

// For the algorithms that go round a ring, with any radix. `time(stride, messages)` is that of one round.
Estimate over_digits(const Problem& problem, auto time) {
  const Count ranks = problem.shape.ranks;
  Estimate best = unknown;
  for (int radix = 2; radix <= std::clamp<Count>(ranks, 2, most_radix); ++radix) {
    Estimate sum{0, {.radix = static_cast<std::uint8_t>(radix)}};
    for (Count stride = 1; stride < ranks; stride *= radix) {
      const Count messages = std::min<Count>(radix - 1, (ranks - 1) / stride);
      sum.time += time(static_cast<double>(stride), static_cast<double>(messages));
    }
    best.improve(sum);
  }
  return best;
}

// `time(segment, count)` is that of all the segments, of which there are `least` or more.
Estimate over_segments(const Problem& problem, int least, double least_segment, auto time) {
  Estimate best = unknown;
  for (int count = least;
       count == least || (count <= most_segments && problem.bytes >= count * least_segment); count *= 2) {
    best.improve({time(problem.with(problem.bytes / count), count), {.segments = count}}, clear_gain);
  }
  return best;
}

int least_segments_to_reduce(const Problem& problem) {
  return std::max(1, static_cast<int>(problem.bytes / longest_reduced));
}

// Two stages that work on different segments at once.
double overlapped(double first, double second, int segments) {
  return first + second + (segments - 1) * std::max(first, second);
}

double log2_of(int ranks) { return static_cast<double>(std::bit_width(static_cast<unsigned>(ranks)) - 1); }

// The data is split among so many trees, in which a rank has so many children. Two segments are under way on
// each edge.
Estimate along_trees(const Problem& problem, int trees, double depth, bool reduces) {
  return over_segments(problem.with(problem.bytes / trees), 1, least_in_tree,
                       [&](const Problem& segment, int count) {
                         const double work = reduces ? segment.compute(trees * segment.bytes) : 0;
                         const double hop = segment.fan(trees, segment.bytes) + work;
                         const double posting = (trees + 1) * trees * segment.link().overhead;
                         const double busy = hop - segment.fan(trees, 0) - work;
                         return depth * hop + (count - 1) * std::max({hop / 2, busy, work + posting});
                       });
}

auto bcast_level(const Problem& problem) {
  return [&](const Level& level) { return problem.fan(level.others, problem.bytes); };
}
auto gather_level(const Problem& problem) {
  return [&](const Level& level) {
    const double joining = std::min((level.ranks - level.smallest) * problem.longest_part(), problem.bytes);
    return problem.fan(level.others, joining / std::max(level.others, 1.0));
  };
}
auto reduce_level(const Problem& problem) {
  return [&](const Level& level) {
    return problem.fan(level.others, problem.bytes) + problem.compute(level.others * problem.bytes);
  };
}

// Above level 0 a rank passes on all of its slice, which overlaps one more if the parts are unequal.
Estimate regrouping(const Problem& problem, bool reduces) {
  return over_levels(problem, false, [&](const Level& level) {
    const double parts = level.others + 1, wide = problem.bytes / level.smallest;
    const double narrow = level.is_last ? problem.longest_part() : wide / parts;
    const double messages = level.is_first ? level.others : parts * level.largest / level.smallest;
    const double moved =
        level.is_first ? std::max(level.others * narrow, wide - narrow) : std::max(wide, parts * narrow);
    return problem.exchange(messages, moved, narrow, problem.far_within(level.ranks)) +
           (reduces ? problem.compute(level.others * narrow) : 0);
  });
}

// All ranks send to all others, 32 at a time.
double all_pairs(const Problem& problem, double each) {
  const double others = problem.shape.ranks - 1, rounds = (problem.shape.ranks + 30) / 32;  // NOLINT
  return others == 0 ? 0
                     : rounds * problem.exchange(others / rounds, others / rounds * each, each,
                                                 problem.far_within(others + 1));
}

Estimate on_every_rank(const Problem& problem, double (*step)(const Problem&)) {
  if (problem.shape.least != problem.shape.most) return unknown;
  return {step(problem.in_node()) + step(problem.among_nodes(problem.shape.most)), {.all_lead = true}};
}

}  // namespace

Estimate barrier_hierarchical(const Problem& problem) {
  const Problem node = problem.in_node().with(0);
  Estimate best{gather(node) + barrier(problem.among_nodes()) + bcast(node)};
  best.improve(on_every_rank(problem, barrier));
  return best;
}

Estimate barrier_dissemination(const Problem& problem) {
  return over_digits(problem,
                     [&](double /*stride*/, double messages) { return problem.exchange(messages, 0, 0); });
}

Estimate bcast_hierarchical(const Problem& problem) {
  return over_segments(problem, 1, least_in_stages, [](const Problem& segment, int count) {
    return overlapped(bcast(segment.among_nodes()), bcast(segment.in_node()), count);
  });
}

Estimate bcast_binomial(const Problem& problem) { return with_radix(problem, 2, true, bcast_level(problem)); }
Estimate bcast_knomial(const Problem& problem) { return over_levels(problem, true, bcast_level(problem)); }

Estimate bcast_scatter_allgather(const Problem& problem) {
  const Shape& shape = problem.shape;
  const Problem others{problem.model, {shape.ranks - 1, shape.per_adapter}, problem.bytes};
  return {gather(problem.with(problem.bytes * shape.ranks / (shape.ranks - 1))) + allgather(others)};
}

Estimate bcast_pipeline(const Problem& problem) {
  return along_trees(problem, 1, problem.shape.ranks - 1, false);
}

Estimate bcast_double_tree(const Problem& problem) {
  return along_trees(problem, 2, 1 + log2_of(problem.shape.ranks - 1), false);
}

Estimate gather_hierarchical(const Problem& problem) {
  const Shape& shape = problem.shape;
  const double of_node = problem.bytes / shape.ranks * shape.most;
  return {gather(problem.in_node().with(of_node)) +
          gather(problem.among_nodes().with(problem.bytes, 1.0 * shape.most * shape.nodes / shape.ranks))};
}

Estimate gatherv_hierarchical(const Problem& problem) {
  const Problem node = problem.in_node().with(problem.bytes / problem.shape.ranks * problem.shape.most);
  return {gather(node) + gather_linear(node).time + 2 * gather_linear(problem.among_nodes()).time};
}

Estimate gather_binomial(const Problem& problem) {
  return with_radix(problem, 2, true, gather_level(problem));
}
Estimate gather_knomial(const Problem& problem) { return over_levels(problem, true, gather_level(problem)); }

// The root handles most eager messages while later ones are still arriving, if those take that long.
Estimate gather_linear(const Problem& problem) {
  const double others = problem.shape.ranks - 1, each = problem.bytes / problem.shape.ranks;
  const Link& link = problem.link();
  const bool overlaps = each <= longest_eager && each * link.per_byte_in_all >= link.overhead;
  return {problem.fan(others, each) - (overlaps ? 0.75 * std::max(others - 1, 0.0) * link.overhead : 0)};
}

// A segment of the result comes from a share of the nodes.
Estimate allgather_hierarchical(const Problem& problem) {
  return over_segments(problem, 1, least_in_stages, [&](const Problem& segment, int count) {
    return overlapped(allgather(segment.among_nodes().with(segment.bytes, count)), bcast(segment.in_node()),
                      count);
  });
}

// A range of parts that wraps round the end takes two messages, so some ranks send twice as many. Its
// longest messages go farthest, where other jobs' traffic is, so it too must gain clearly.
Estimate allgather_bruck(const Problem& problem) {
  Estimate best = over_digits(problem, [&](double held, double messages) {
    const double each = std::min(held * problem.longest_part(), problem.bytes);
    const double last = std::min(each, (problem.shape.ranks - messages * held) * problem.longest_part());
    return problem.exchange(messages * (held > 1 ? 1.5 : 1), (messages - 1) * each + last, each,
                            problem.far_at(held * (messages + 1) / 2));
  });
  best.time /= clear_gain;
  return best;
}

Estimate allgather_recursive_multiplying(const Problem& problem) { return regrouping(problem, false); }

Estimate allgather_ring(const Problem& problem) {
  return {(problem.shape.ranks - 1) * problem.exchange(1, problem.longest_part(), problem.longest_part())};
}

// Each byte is copied four times, beside the two steps inside the node.
Estimate alltoall_hierarchical(const Problem& problem) {
  const Shape& shape = problem.shape;
  const double tiles = std::max(1.0 * shape.nodes / shape.least, 1.0 * shape.most / shape.nodes) + 1;
  const double leaving = problem.bytes * (shape.ranks - shape.most) / shape.ranks;
  return {2 * alltoall(problem.in_node()) +
          problem.exchange(tiles, leaving, leaving / tiles, problem.far_within(shape.nodes)) +
          problem.compute(4 * problem.bytes)};
}

Estimate alltoall_bruck(const Problem& problem) {
  Estimate best = over_digits(problem, [&](double stride, double messages) {
    const double each = problem.bytes / (messages + 1);
    return problem.exchange(messages, messages * each, each, problem.far_at(stride * (messages + 1) / 2)) +
           problem.compute(2 * messages * each);
  });
  best.time += problem.compute(2 * problem.bytes);
  return best;
}

// What stays on the node does not cross the adapter.
Estimate alltoall_pairwise(const Problem& problem) {
  const Shape& shape = problem.shape;
  const double leaving = shape.nodes == 0 ? 1 : 1.0 * (shape.ranks - shape.most) / (shape.ranks - 1);
  return {all_pairs(problem, leaving * problem.bytes / shape.ranks)};
}

// The allreduce is wasted if few blocks are short, so it must be cheap beside a message to every rank.
Estimate alltoallv_padded(const Problem& problem) {
  const Shape& shape = problem.shape;
  const Problem vote = problem.with(32);
  return {4 * (shape.nodes != 0 ? allreduce_hierarchical(vote).time : allreduce(vote))};
}

Estimate reduce_hierarchical(const Problem& problem) {
  return over_segments(problem, 1, least_in_stages, [](const Problem& segment, int count) {
    return overlapped(reduce(segment.in_node()), reduce(segment.among_nodes()), count);
  });
}

Estimate reduce_binomial(const Problem& problem) {
  return with_radix(problem, 2, problem.shape.any_brackets, reduce_level(problem));
}
Estimate reduce_knomial(const Problem& problem) {
  return over_levels(problem, problem.shape.any_brackets, reduce_level(problem));
}

// With several segments the root has no part, and the others of its group on level 0 do its share.
Estimate reduce_rabenseifner(const Problem& problem) {
  const double without_root = 1 + 1.0 / (std::min(problem.shape.ranks, 16) - 1);
  return over_segments(problem, least_segments_to_reduce(problem), least_in_stages,
                       [&](const Problem& segment, int count) {
                         const Problem shared = segment.with(segment.bytes * (count > 1 ? without_root : 1));
                         return overlapped(reduce_scatter(shared), gather(shared), count);
                       });
}

Estimate reduce_pipeline(const Problem& problem) {
  return along_trees(problem, 1, problem.shape.ranks - 1, true);
}

Estimate reduce_double_tree(const Problem& problem) {
  return along_trees(problem, 2, 1 + log2_of(problem.shape.ranks - 1), true);
}

Estimate allreduce_hierarchical(const Problem& problem) {
  // More leaders than these reduce faster than any adapter sends, and would only need more connections.
  constexpr int most_leaders = 8;
  constexpr double least_slice = 1024;
  const Shape& shape = problem.shape;
  Estimate best = unknown;
  for (int wanted = 1; wanted / 2 < std::min(shape.least, most_leaders) &&
                       (wanted == 1 || problem.bytes >= wanted * least_slice);
       wanted *= 2) {
    const int leaders = std::min(wanted, shape.least);
    Estimate one = over_segments(problem, 1, least_in_stages, [&](const Problem& segment, int count) {
      const Problem node = segment.in_node().with(segment.bytes, 1.0 * shape.most / leaders);
      const double within = leaders == 1 ? reduce(segment.in_node()) + bcast(segment.in_node())
                                         : reduce_scatter(node) + allgather(node);
      // A leader's processor works for both stages.
      const double shared = segment.compute(segment.bytes / leaders);
      return overlapped(within + shared,
                        allreduce(segment.among_nodes(leaders).with(segment.bytes / leaders)), count) -
             shared;
    });
    one.plan.leaders = static_cast<std::uint16_t>(leaders);
    best.improve(one, clear_gain);
  }
  best.improve(on_every_rank(problem, allreduce));
  return best;
}

Estimate allreduce_linear(const Problem& problem) {
  const double others = problem.shape.ranks - 1;
  return {problem.exchange(others, others * problem.bytes, problem.bytes, problem.far_within(others + 1)) +
          problem.compute(others * problem.bytes)};
}

Estimate allreduce_recursive_doubling(const Problem& problem) {
  const Tree tree(problem.shape.ranks);
  const auto step = [&](double far) {
    return problem.exchange(1, problem.bytes, problem.bytes, far) + problem.compute(problem.bytes);
  };
  double time = tree.pairs > 0 ? 2 * step(0) : 0;
  for (int distance = 1; distance < tree.leaves; distance *= 2)
    time += step(distance < problem.model.switch_nodes ? 0 : 1);
  return {time};
}

Estimate allreduce_recursive_multiplying(const Problem& problem) {
  return over_levels(problem, false, [&](const Level& level) {
    // A rank of a small part serves two of a large one. About half of the parts are large.
    const double messages = level.others * (level.largest > level.smallest ? 1.5 : 1);
    const double far =
        problem.far_within(level.ranks) * level.ranks / std::max(level.ranks - level.smallest, 1.0);
    return problem.exchange(messages, messages * problem.bytes, problem.bytes, std::min(far, 1.0)) +
           problem.compute(level.others * problem.bytes);
  });
}

Estimate allreduce_rabenseifner(const Problem& problem) {
  const int count = least_segments_to_reduce(problem);
  const Problem segment = problem.with(problem.bytes / count);
  return {count * (reduce_scatter(segment) + allgather(segment)), {.segments = count}};
}

Estimate allreduce_ring(const Problem& problem) {
  return {reduce_scatter_ring(problem).time + allgather_ring(problem).time};
}

Estimate reduce_scatter_recursive_halving(const Problem& problem) {
  const Tree tree(problem.shape.ranks);
  const auto step = [&](double size, double far) {
    return problem.exchange(1, size, size, far) + problem.compute(size);
  };
  double time = (tree.pairs > 0 ? step(problem.bytes, 0) : 0) + problem.fan(1, problem.longest_part());
  for (Count parts = 2; parts <= tree.leaves; parts *= 2)
    time += step(
        std::min(problem.bytes, problem.longest_part() * problem.shape.ranks / static_cast<double>(parts)),
        problem.far_within(static_cast<double>(parts)) > 0 ? 1 : 0);
  return {time};
}

Estimate reduce_scatter_recursive_multiplying(const Problem& problem) { return regrouping(problem, true); }

// A long part goes in pieces, each of which takes a round.
Estimate reduce_scatter_pairwise(const Problem& problem) {
  const double piece = std::max(16 << 10, (1 << 20) / problem.shape.ranks);
  const double part = problem.longest_part(), rounds = std::max(part / piece, 1.0);
  return {rounds * all_pairs(problem, part / rounds) + problem.compute((problem.shape.ranks - 1) * part)};
}

Estimate reduce_scatter_ring(const Problem& problem) {
  return {allgather_ring(problem).time + problem.compute((problem.shape.ranks - 1) * problem.longest_part())};
}

}  // namespace vb::coll::cost
