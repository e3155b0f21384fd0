// Every algorithm that takes a plan, with random plans, sizes, roots and placements, against a plain model.
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "coll/simulated_job.hpp"

namespace {

using namespace simulated;
using Doubles = std::vector<double>;

Buffer buffer_of(const Doubles& values) { return Buffer::raw(values.data(), values.size() * sizeof(double)); }

// The tree of docs/collectives.md.
double sum_in_order(Doubles level) {
  const std::size_t pairs = level.size() - std::bit_floor(level.size());
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    level[pair] += level[pair + 1];
    level.erase(level.begin() + static_cast<std::ptrdiff_t>(pair) + 1);
  }
  for (std::size_t step = 1; step < level.size(); step *= 2) {
    for (std::size_t at = 0; at < level.size(); at += 2 * step) level[at] += level[at + step];
  }
  return level[0];
}

class Trial {
 public:
  // With `by_nodes` some node has several ranks. Whole numbers add up alike in any order.
  Trial(std::mt19937& random, bool by_nodes, bool whole_numbers = false)
      : random_(random), by_nodes_(by_nodes) {
    ranks = 3 + below(below(4) == 0 ? 70 : 14) - (by_nodes ? 0 : 1);
    const int nodes = by_nodes ? 2 + below(std::min(ranks - 2, 1 + below(20))) : ranks, layout = below(3);
    if (below(2) == 0) ranks = (ranks + nodes - 1) / nodes * nodes;
    root = below(ranks);
    for (int rank = 0; rank < ranks; ++rank)
      node_of.push_back(layout == 0                   ? rank * nodes / ranks
                        : layout == 1 || rank < nodes ? rank % nodes
                                                      : below(nodes));
    int least = ranks;
    for (int node = 0; node < nodes; ++node) least = std::min<int>(least, std::ranges::count(node_of, node));
    plan = {static_cast<std::uint8_t>(2 + below(below(2) == 0 ? 7 : 31)),
            static_cast<std::uint16_t>(1 + below(least)), 1 + below(2) * below(6),
            least * nodes == ranks && below(2) == 0};
    // Up to 2,000 items make some messages wait for their receivers.
    count = below(std::array{4, 100, 2000}[below(3)]);
    block = below(std::array{3, 12}[below(2)]);
    for (int rank = 0; rank < ranks; ++rank) {
      sizes.push_back(below(3) == 0 ? 0 : below(below(8) == 0 ? 200 : 9));
      Doubles& own = in.emplace_back(std::max({count, block * ranks, 200 * ranks}));
      for (double& item : own)
        item = whole_numbers ? below(1000) : std::ldexp(below(1 << 30) + 0.1, below(40));
    }
    out.assign(ranks, Doubles(in[0].size(), -1));
    starts = Starts(ranks, [&](int rank) { return sizes[rank] * sizeof(double); });
  }

  void run(const std::function<Task(Team, int rank)>& start) {
    run_job(node_of, [&](Team team) {
      team.plan = plan;
      return start(team, team.rank);
    });
  }
  static Buffer first(const Doubles& values, int items) {
    return buffer_of(values).slice(0, items * sizeof(double));
  }
  Parts blocks(const Doubles& values) const { return {first(values, block * ranks), block * sizeof(double)}; }
  Parts varied(const Doubles& values) const { return starts.of(buffer_of(values).slice(0, starts.total())); }
  int start_of(int rank) const { return std::accumulate(sizes.begin(), sizes.begin() + rank, 0); }
  Reduction job(int rank, int items) const {
    return {&sum_, buffer_of(in[rank]).base, buffer_of(out[rank]).base, items * sizeof(double)};
  }
  double sum(int index) const {
    std::map<int, Doubles> by_leader;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto leader = std::ranges::find(node_of, node_of[rank]) - node_of.begin();
      by_leader[by_nodes_ ? static_cast<int>(leader) : 0].push_back(in[rank][index]);
    }
    Doubles of_nodes;
    for (const auto& [leader, values] : by_leader) of_nodes.push_back(sum_in_order(values));
    return sum_in_order(of_nodes);
  }
  Doubles sums(int first, int items) const {
    Doubles all;
    for (int i = 0; i < items; ++i) all.push_back(sum(first + i));
    return all;
  }
  Doubles given(int rank, int first, int items) const {
    return {in[rank].begin() + first, in[rank].begin() + first + items};
  }
  // The concatenation of `part(rank)` over all ranks.
  Doubles joined(const std::function<Doubles(int)>& part) const {
    Doubles all;
    for (int rank = 0; rank < ranks; ++rank) std::ranges::copy(part(rank), std::back_inserter(all));
    return all;
  }
  // The rest of the rank's output must be untouched. It is then made so again.
  void expect(int rank, Doubles wanted) {
    wanted.resize(out[rank].size(), -1);
    EXPECT_TRUE(out[rank] == wanted) << "rank " << rank << " of " << ranks << ", root " << root << ", count "
                                     << count << ", block " << block << ", radix " << int{plan.radix}
                                     << ", leaders " << plan.leaders << ", segments " << plan.segments;
    std::ranges::fill(out[rank], -1);
  }
  void expect_each(const std::function<Doubles(int rank)>& wanted) {
    for (int rank = 0; rank < ranks; ++rank) expect(rank, wanted(rank));
  }
  void expect_at_root(const Doubles& wanted) {
    expect_each([&](int rank) { return rank == root ? wanted : Doubles(); });
  }

  int ranks, root, count, block;
  Plan plan;
  std::vector<int> node_of, sizes;
  std::vector<Doubles> in, out;
  Starts starts;

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  std::mt19937& random_;
  bool by_nodes_;
  Reducer sum_{Op::of(Operation::sum), dtype::predefined(MPI_DOUBLE)};
};

enum Kind { flat, by_nodes, any_brackets };

template <class Function>
void for_trials(std::initializer_list<std::pair<Function*, Kind>> algorithms, auto check) {
  std::mt19937 random(18);
  int index = 0;
  for (const auto& [algorithm, kind] : algorithms) {
    SCOPED_TRACE(testing::Message() << "algorithm " << index++);
    for (int turn = 0; turn < 12 && !testing::Test::HasFailure(); ++turn) {
      Trial trial(random, kind == by_nodes, kind == any_brackets);
      check(algorithm, trial);
    }
  }
}

// A rank enters only once the one before it has told it to, so the last enters many rounds after the first.
TEST(Plans, Barrier) {
  for_trials<decltype(barrier)>({{barrier_dissemination, flat}, {barrier_hierarchical, by_nodes}},
                                [](auto algorithm, Trial& t) {
                                  int entered = 0;
                                  const auto in_turn = [&](Team team, int rank) -> Task {
                                    Team beside = team;
                                    beside.tag_offset = side_by_side;
                                    Exchange turn(beside);
                                    if (rank != t.root) turn.receive(team.neighbour(-1), {});
                                    co_await turn;
                                    if (team.neighbour(1) != t.root) turn.send(team.neighbour(1), {});
                                    co_await turn;
                                    ++entered;
                                    co_await algorithm(team);
                                    EXPECT_EQ(entered, t.ranks);
                                  };
                                  t.run(std::cref(in_turn));
                                });
}

TEST(Plans, Bcast) {
  for_trials<decltype(bcast)>(
      {{bcast_knomial, flat},
       {bcast_scatter_allgather, flat},
       {bcast_pipeline, flat},
       {bcast_double_tree, flat},
       {bcast_hierarchical, by_nodes}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.first((rank == t.root ? t.in : t.out)[rank], t.count), t.root);
        });
        t.expect_each([&](int rank) { return t.given(t.root, 0, rank == t.root ? 0 : t.count); });
      });
}

TEST(Plans, Reduce) {
  for_trials<decltype(reduce)>(
      {{reduce_knomial, flat},
       {reduce_rabenseifner, flat},
       {reduce_pipeline, any_brackets},
       {reduce_double_tree, any_brackets},
       {reduce_hierarchical, by_nodes}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) { return algorithm(team, t.job(rank, t.count), t.root); });
        t.expect_at_root(t.sums(0, t.count));
      });
}

TEST(Plans, Allreduce) {
  for_trials<decltype(allreduce)>(
      {{allreduce_recursive_multiplying, flat},
       {allreduce_rabenseifner, flat},
       {allreduce_ring, any_brackets},
       {allreduce_hierarchical, by_nodes}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) { return algorithm(team, t.job(rank, t.count)); });
        t.expect_each([wanted = t.sums(0, t.count)](int) { return wanted; });
      });
}

TEST(Plans, ReduceScatter) {
  for_trials<decltype(reduce_scatter)>(
      {{reduce_scatter_recursive_multiplying, flat}, {reduce_scatter_ring, any_brackets}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.job(rank, t.start_of(t.ranks)), t.varied(t.in[rank]));
        });
        t.expect_each([&](int rank) { return t.sums(t.start_of(rank), t.sizes[rank]); });
      });
}

TEST(Plans, Gather) {
  for_trials<decltype(gather)>(
      {{gather_knomial, flat}, {gather_hierarchical, by_nodes}}, [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.first(t.in[rank], t.block), t.blocks(t.out[rank]), t.root);
        });
        t.expect_at_root(t.joined([&](int rank) { return t.given(rank, 0, t.block); }));
      });
  for_trials<decltype(gather)>({{gatherv_hierarchical, by_nodes}}, [](auto algorithm, Trial& t) {
    t.run([&](Team team, int rank) {
      return algorithm(team, t.first(t.in[rank], t.sizes[rank]), t.varied(t.out[rank]), t.root);
    });
    t.expect_at_root(t.joined([&](int rank) { return t.given(rank, 0, t.sizes[rank]); }));
  });
}

TEST(Plans, Scatter) {
  for_trials<decltype(scatter)>(
      {{scatter_knomial, flat}, {scatter_hierarchical, by_nodes}}, [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.blocks(t.in[rank]), t.first(t.out[rank], t.block), t.root);
        });
        t.expect_each([&](int rank) { return t.given(t.root, rank * t.block, t.block); });
      });
  for_trials<decltype(scatter)>({{scatterv_hierarchical, by_nodes}}, [](auto algorithm, Trial& t) {
    t.run([&](Team team, int rank) {
      return algorithm(team, t.varied(t.in[rank]), t.first(t.out[rank], t.sizes[rank]), t.root);
    });
    t.expect_each([&](int rank) { return t.given(t.root, t.start_of(rank), t.sizes[rank]); });
  });
}

TEST(Plans, Allgather) {
  for_trials<decltype(allgather)>(
      {{allgather_bruck, flat}, {allgather_recursive_multiplying, flat}, {allgather_hierarchical, by_nodes}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.first(t.in[rank], t.sizes[rank]), t.varied(t.out[rank]));
        });
        t.expect_each([wanted = t.joined([&](int rank) { return t.given(rank, 0, t.sizes[rank]); })](int) {
          return wanted;
        });
      });
}

TEST(Plans, Alltoall) {
  const auto padded = [](Team team, Parts out, Parts in) { return alltoallv_padded_to(team, out, in, 32); };
  for_trials<decltype(alltoall)>(
      {{alltoall_bruck, flat}, {alltoall_hierarchical, by_nodes}, {+padded, by_nodes}},
      [](auto algorithm, Trial& t) {
        t.run([&](Team team, int rank) {
          return algorithm(team, t.blocks(t.in[rank]), t.blocks(t.out[rank]));
        });
        t.expect_each(
            [&](int to) { return t.joined([&](int from) { return t.given(from, to * t.block, t.block); }); });
      });
}

}  // namespace
