// Every collective, form and algorithm against the model.
#include <cstdlib>
#include <random>

#include "base/setting.hpp"
#include "coll/model.hpp"
#include "memory/drivers.hpp"

namespace {

// The same on all ranks.
Case random_case(MPI_Comm comm, int count, Form form) {
  static std::mt19937 random(5);
  const auto flip = [] { return random() % 2 == 0; };
  return {comm, count, form, flip(), flip(), flip(), flip(), static_cast<int>(random() % 1000)};
}

void check(const Collective& collective, const Case& test) {
  SCOPED_TRACE(testing::Message() << collective.name << ": count " << test.count << ", form "
                                  << int(test.form) << ", large " << test.large << ", in place "
                                  << test.in_place << ", gaps " << test.gaps << ", ordered " << test.ordered
                                  << ", root " << test.root);
  collective.check(test);
}

void for_forms(MPI_Comm comm, const std::function<void(const Case&)>& visit) {
  for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
    for (const int count : {0, 1, 37}) {
      Case test = random_case(comm, count, form);
      if (count != 0) test.large = count == 1;
      visit(test);
    }
  }
}

// Enough for several rounds and pieces, and still quick.
int long_count(const Collective& collective) {
  const bool whole =
      collective.name == "bcast" || collective.name == "reduce" || collective.name == "allreduce";
  const int ranks = std::max(size_of(), 2);
  return whole ? 140'000 / ranks + 1 : 140'000 / (ranks * ranks) + 1;
}

TEST(Forms, WithinAGroup) {
  for (const Collective& collective : collectives())
    for_forms(MPI_COMM_WORLD, [&](const Case& test) { check(collective, test); });
}

TEST(Forms, WithinAGroupAReduceScatterInPlaceWritesOnlyItsResult) {
  for (const Collective& collective : collectives()) {
    if (!collective.name.starts_with("reduce_scatter")) continue;
    for_forms(MPI_COMM_WORLD, [&](Case test) {
      test.in_place = true;
      for (const bool gaps : {false, true}) {
        test.gaps = gaps;
        check(collective, test);
      }
    });
  }
}

TEST(Forms, BetweenUnequalGroups) {
  if (size_of() == 1) return;
  const int border = (size_of() + 2) / 3;
  const bool first = rank_in() < border;
  Owned half, inter;
  OK(MPI_Comm_split(MPI_COMM_WORLD, first, 0, &half.comm));
  OK(MPI_Intercomm_create(half.comm, 0, MPI_COMM_WORLD, first ? border : 0, 0, &inter.comm));
  for (const Collective& collective : collectives()) {
    if (collective.between_groups) for_forms(inter.comm, [&](const Case& test) { check(collective, test); });
  }
}

TEST(Forms, OnAGridWithRepeatedAndMissingNeighbours) {
  // The first dimension is the rank itself on both sides; the last has ends.
  const int across = size_of() % 2 == 0 ? 2 : 1;
  const std::array dims{1, across, size_of() / across}, periods{1, 1, 0};
  for (const int combines : {0, 1}) {
    const Override algorithm("coll_neighbor", combines != 0 ? "hierarchical" : "linear");
    Owned grid;
    OK(MPI_Cart_create(MPI_COMM_WORLD, 3, dims.data(), periods.data(), combines, &grid.comm));
    std::vector<int> sources(6);
    for (int at = 0; at < 6; at += 2)
      OK(MPI_Cart_shift(grid.comm, at / 2, 1, &sources[at], &sources[at + 1]));
    for_forms(grid.comm, [&](const Case& test) {
      check_neighbour_collectives(test, sources, {1, 0, 3, 2, 5, 4}, 6);
    });
  }
}

TEST(Forms, OnAGraphWithDoubleEdgesAndALoneRank) {
  // All but the last rank send to the next in a ring, to themselves, and to the next again.
  const int ring = size_of() - 1, rank = rank_in(), degree = rank < ring ? 3 : 0;
  const int next = ring > 0 ? (rank + 1) % ring : 0, previous = ring > 0 ? (rank + ring - 1) % ring : 0;
  std::vector<int> sources{previous, rank, previous};
  const std::vector<int> destinations{next, rank, next};
  sources.resize(degree);
  Owned graph;
  OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, degree, sources.data(), MPI_UNWEIGHTED, degree,
                                    destinations.data(), MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph.comm));
  for_forms(graph.comm, [&](const Case& test) {
    check_neighbour_collectives(test, sources, {0, 1, 2}, degree);
  });
}

int force_each(const std::function<void(const Collective&, const std::string& algorithm)>& run) {
  int forced = 0;
  for (vb::Setting* setting : vb::Setting::all()) {
    const auto* choice = dynamic_cast<vb::ChoiceSetting*>(setting);
    for (const Collective& collective : collectives()) {
      const std::string name = "coll_" + collective.name;
      if (choice == nullptr || (name != choice->name && name != std::string(choice->name) + "_block" &&
                                (choice->name != "coll_allgather" || name != "coll_allgatherv") &&
                                (choice->name != "coll_alltoallv" || name != "coll_alltoallw")))
        continue;
      for (const std::string& algorithm : choice->choices()) {
        SCOPED_TRACE(algorithm);
        const Override force(choice->name, algorithm);
        run(collective, algorithm);
        ++forced;
      }
    }
  }
  return forced;
}

// Multicast has tests of its own, since it may or may not have reached every node.
bool can_run(const std::string& algorithm) {
  if (algorithm == "shm") {
    return size_of() > 1 && on_one_node() && !vb::memory::may_have_gpus() &&
           std::getenv("VERBENA_COLL_SHARED_SIZE") == nullptr;
  }
  if (algorithm == "hierarchical") return std::getenv("VERBENA_NODE_SPLIT") != nullptr;
  return size_of() > 1 && algorithm != "auto" && algorithm != "multicast";
}

TEST(Algorithms, EachOneForced) {
  const Shared shared;
  // So that padding pays.
  const Override slow_network("coll_network_overhead", "5000"), slow_node("coll_node_overhead", "5000");
  const int forced = force_each([&](const Collective& collective, const std::string& algorithm) {
    for (const int count : {0, 1, 29, 1000 / size_of()})
      check(collective, random_case(shared.comm, count, Form::blocking));
    // Those cases may all be in place or ordered, which rules some algorithms out. This one is neither.
    const std::string log = log_of([&] { check(collective, {.comm = shared.comm, .count = 29}); });
    if (can_run(algorithm)) {
      EXPECT_TRUE(says(log, algorithm + ", because VERBENA_COLL_"));
    }
  });
  EXPECT_GE(forced, 80);
}

// With these parameters short messages cost nothing, so the plans have many segments and leaders.
TEST(Segments, EachAlgorithmInEachForm) {
  const Override a("coll_network_latency", "0"), b("coll_network_rendezvous", "0"),
      c("coll_network_overhead", "1"), d("coll_node_latency", "0"), e("coll_node_overhead", "1"),
      f("coll_reduce_bandwidth", "1000");
  const Shared shared;
  int turn = 0;
  force_each([&](const Collective& collective, const std::string& /*algorithm*/) {
    const bool whole = long_count(collective) > 140'000 / size_of();
    check(collective,
          random_case(shared.comm, whole ? 33'001 : 33'001 / size_of(), static_cast<Form>(turn++ % 3)));
  });
}

// Every rank has an edge to each of the others, and a second to the next.
TEST(Forms, OnADenseGraphWhoseBlocksAreCombined) {
  const Override combined("coll_neighbor", "hierarchical");
  std::vector<int> sources, destinations, arrives;
  for (int block = 0; block <= size_of(); ++block) {
    const int distance = block < size_of() ? block : 1;
    destinations.push_back((rank_in() + distance) % size_of());
    sources.push_back((rank_in() + size_of() - distance % size_of()) % size_of());
    arrives.push_back(block);
  }
  Owned graph, duplicate;
  OK(MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, size_of() + 1, sources.data(), MPI_UNWEIGHTED,
                                    size_of() + 1, destinations.data(), MPI_UNWEIGHTED, MPI_INFO_NULL, 0,
                                    &graph.comm));
  OK(MPI_Comm_dup(graph.comm, &duplicate.comm));
  for_forms(duplicate.comm,
            [&](const Case& test) { check_neighbour_collectives(test, sources, arrives, size_of() + 1); });
}

// The standard wants one order on all ranks, but programs such as mpi4py's tests do without.
TEST(Forms, WithinAGroupABlockingCallMatchesNoNonblockingOne) {
  for (int early = 0; early < std::min(size_of(), 3); ++early) {
    int sum = 1, most = 10 + rank_in();
    MPI_Request request = MPI_REQUEST_NULL;
    const auto start = [&] {
      return MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    };
    if (rank_in() == early) {
      OK(start());
    }
    OK(MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    if (rank_in() != early) {
      OK(start());
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(sum, size_of());
    EXPECT_EQ(most, 9 + size_of());
  }
}

TEST(Algorithms, LongVectors) {
  const Shared shared;
  for (const Collective& collective : collectives()) {
    const Form form = size_of() % 2 == 0 ? Form::blocking : Form::nonblocking;
    check(collective, random_case(shared.comm, long_count(collective), form));
  }
}

}  // namespace
