// Collectives on the levels of a large node. CMakeLists.txt gives hwloc a synthetic machine.
#include <numeric>
#include <random>

#include "coll/model.hpp"
#include "coll/shm/hierarchy.hpp"
#include "coll/tree.hpp"

namespace {

using vb::coll::Hierarchy;
using vb::coll::Place;

// The brackets that Reducer::combine_all puts around its operands.
std::string bracket(std::vector<std::string> operands) {
  const vb::coll::Tree tree(static_cast<int>(operands.size()));
  const auto join = [&](std::size_t at) {
    operands[at] = "(" + operands[at] + " " + operands[at + 1] + ")";
    operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(at) + 1);
  };
  for (int pair = 0; pair < tree.pairs; ++pair) join(pair);
  while (operands.size() > 1) {
    for (std::size_t at = 0; at < operands.size(); ++at) join(at);
  }
  return operands[0];
}

// What the head of a group has after so many levels.
std::string reduced(const std::vector<Hierarchy>& of_rank, int head, std::size_t levels) {
  if (levels == 0) return std::to_string(head);
  std::vector<std::string> operands;
  for (const Hierarchy::Group part : of_rank[head].levels[levels - 1].parts)
    operands.push_back(reduced(of_rank, part[0], levels - 1));
  EXPECT_LE(operands.size(), Hierarchy::fan_in);
  return bracket(operands);
}

TEST(Hierarchy, SubtreesKeepTheBracketsAndHardwareGroupsAreNested) {
  std::mt19937 random(9);
  for (int trial = 0; trial < 60; ++trial) {
    const int ranks = trial < 30 ? trial + 2 : 2 + static_cast<int>(random() % 300);
    const int in_cache = 1 + static_cast<int>(random() % 20), in_numa = in_cache << random() % 3;
    const int in_package = in_numa << random() % 4;
    std::vector<Place> places;
    std::vector<std::string> names;
    for (int rank = 0; rank < ranks; ++rank) {
      places.push_back({static_cast<std::int16_t>(rank / in_package),
                        static_cast<std::int16_t>(rank / in_numa),
                        static_cast<std::int16_t>(rank / in_cache)});
      names.push_back(std::to_string(rank));
    }
    if (trial % 3 == 0) std::shuffle(places.begin(), places.end(), random);
    std::vector<Hierarchy> subtrees;
    for (int rank = 0; rank < ranks; ++rank) {
      subtrees.push_back(Hierarchy::of_subtrees(places, rank));
      const Hierarchy hardware = Hierarchy::of_hardware(places, rank);
      ASSERT_EQ(std::ssize(hardware.levels.back().group), ranks);
      for (const Hierarchy::Level& level : hardware.levels) {
        ASSERT_EQ(level.group[level.index], rank);
        ASSERT_LE(level.parts.size(), Hierarchy::fan_in);
        for (const int member : level.is_hardware ? level.group : Hierarchy::Group{})
          ASSERT_EQ(places[member].package, places[rank].package);
      }
    }
    ASSERT_EQ(reduced(subtrees, 0, subtrees[0].levels.size()), bracket(names)) << ranks << " ranks";
  }
}

// The ranks in the order of the cores, or dealt out to the packages in turn.
struct Placed : Owned {
  explicit Placed(bool cyclic) {
    const Override at_once("coll_shared_after", "0");
    MPI_Comm_split(MPI_COMM_WORLD, 0, cyclic ? rank_in() % (size_of() / 2) : 0, &comm);
    MPI_Barrier(comm);
  }
};

std::uint64_t over_ranks(std::uint64_t value, MPI_Op op, MPI_Comm comm) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, op, comm);
  return value;
}

TEST(Levels, NoRankReadsMoreThan32LinesInABarrierOrAShortAllreduce) {
  for (const bool cyclic : {false, true}) {
    const Placed placed(cyclic);
    std::array<std::uint64_t, 3> most{};
    // Enough calls to go round the rings.
    for (int call = 0; call < 132; ++call) {
      const Tally reads("coll_shared_flag_reads");
      double real = call;
      int whole = call;
      OK(call % 3 == 0   ? MPI_Barrier(placed.comm)
         : call % 3 == 1 ? MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, placed.comm)
                         : MPI_Allreduce(MPI_IN_PLACE, &whole, 1, MPI_INT, MPI_SUM, placed.comm));
      ASSERT_EQ(real + whole, call * (call % 3 == 0 ? 2 : size_of() + 1));
      most[call % 3] = std::max(most[call % 3], reads());
    }
    for (const std::uint64_t own : most) {
      const std::uint64_t of_all = over_ranks(own, MPI_MAX, placed.comm);
      EXPECT_GT(of_all, 0);
      EXPECT_LE(of_all, 32);
      if (rank_in() == 0) std::cout << "most lines read: " << of_all << "\n";
    }
  }
}

TEST(Levels, ABroadcastCrossesBetweenTwoPackagesOnce) {
  for (const bool cyclic : {false, true}) {
    const Placed placed(cyclic);
    for (const int size : {8, 5000, 70'001}) {
      const int root = size % size_of();
      std::vector<char> data(size, static_cast<char>(rank_in(placed.comm) == root));
      const Tally crossed("coll_shared_package_bytes");
      OK(MPI_Bcast(data.data(), size, MPI_CHAR, root, placed.comm));
      ASSERT_EQ(std::ranges::count(data, 1), size);
      EXPECT_EQ(over_ranks(crossed(), MPI_SUM, placed.comm), size);
    }
  }
}

TEST(Levels, ResultsMatchTheModelInEveryForm) {
  const Override at_once("coll_shared_after", "0");
  const Placed placed(true);
  int variant = 0;
  for (const Collective& collective : collectives()) {
    if (collective.name != "bcast" && collective.name != "reduce" && collective.name != "allreduce") continue;
    for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
      const int count = ++variant % 3 == 0 && size_of() < 200 ? 5001 : 3;
      SCOPED_TRACE(testing::Message() << collective.name << ", variant " << variant);
      const Tally reads("coll_shared_flag_reads");
      collective.check({.comm = placed.comm,
                        .count = count,
                        .form = form,
                        .ordered = variant % 2 == 0,
                        .root = 37 * variant});
      EXPECT_GT(over_ranks(reads(), MPI_SUM, placed.comm), 0);
    }
  }
}

TEST(Levels, FloatingPointSumsHaveTheBitsOfTheAlgorithmOverMessages) {
  const Placed placed(true);
  std::mt19937 random(rank_in());
  for (const int count : {2, 1500}) {
    std::vector<double> own(count), shared(count), by_messages(count);
    for (double& value : own)
      value = std::ldexp(static_cast<double>(random()), static_cast<int>(random() % 60));
    OK(MPI_Allreduce(own.data(), shared.data(), count, MPI_DOUBLE, MPI_SUM, placed.comm));
    const Override force("coll_allreduce", "recursive_doubling");
    OK(MPI_Allreduce(own.data(), by_messages.data(), count, MPI_DOUBLE, MPI_SUM, placed.comm));
    EXPECT_TRUE(shared == by_messages);
  }
}

}  // namespace
