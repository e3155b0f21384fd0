#include "comm/group.hpp"

#include <algorithm>
#include <random>

#include "comm/objects.hpp"

namespace {

using vb::comm::Group;
using Peers = std::vector<vb::comm::Peer>;

bool has(const Peers& peers, vb::comm::Peer peer) {
  return std::count(peers.begin(), peers.end(), peer) != 0;
}

// Evenly spaced half of the time, in either direction.
Peers random_members(std::mt19937& random) {
  Peers members;
  const unsigned step = 1 + random() % 4;
  for (unsigned peer = random() % 8; peer < 24; peer += step) members.push_back(peer);
  if (random() % 2 == 0) std::reverse(members.begin(), members.end());
  if (random() % 2 == 0) std::shuffle(members.begin(), members.end(), random);
  members.resize(random() % (members.size() + 1));
  return members;
}

TEST(Group, SetOperationsMatchPlainLists) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const Peers a = random_members(random);
    const Peers b = random_members(random);
    const Group first(a);
    const Group second(b);
    Peers both;
    Peers only_first;
    Peers either = a;
    for (const auto peer : a) (has(b, peer) ? both : only_first).push_back(peer);
    std::copy_if(b.begin(), b.end(), std::back_inserter(either), [&](auto peer) { return !has(a, peer); });
    ASSERT_EQ(unite(first, second)->members(), either);
    ASSERT_EQ(intersect(first, second)->members(), both);
    ASSERT_EQ(subtract(first, second)->members(), only_first);
    const bool same_set = only_first.empty() && a.size() == b.size();
    ASSERT_EQ(compare(first, second), a == b ? MPI_IDENT : same_set ? MPI_SIMILAR : MPI_UNEQUAL);
    for (unsigned peer = 0; peer < 26; ++peer) {
      const int place = static_cast<int>(std::find(a.begin(), a.end(), peer) - a.begin());
      ASSERT_EQ(first.rank_of(peer), has(a, peer) ? place : int{MPI_UNDEFINED});
    }
  }
}

// A list of its members would take gigabytes.
TEST(Group, RangeOfAStridedGroupStaysStrided) {
  const Group huge(0, 1, 2'000'000'000);
  const int range[1][3] = {{1'999'999'999, 0, -3}};
  const auto part = include(huge, range);
  EXPECT_EQ(part->size(), 666'666'667);
  EXPECT_EQ((*part)[2], 1'999'999'993U);
  EXPECT_EQ(part->rank_of(1), 666'666'666);
  EXPECT_EQ(part->rank_of(2), MPI_UNDEFINED);
}

TEST(Group, Constructors) {
  const int size = size_of();
  const OwnedGroup world = group_of(MPI_COMM_WORLD);
  int evens[1][3] = {{0, size - 1, 2}};
  OwnedGroup even, odd, rest, all, none, odd_again;
  OK(MPI_Group_range_incl(world, 1, evens, even.out()));
  OK(MPI_Group_range_excl(world, 1, evens, odd.out()));
  OK(MPI_Group_excl(world, 1, Ints{0}.data(), rest.out()));
  OK(MPI_Group_union(odd, even, all.out()));
  OK(MPI_Group_intersection(odd, even, none.out()));
  OK(MPI_Group_difference(world, even, odd_again.out()));
  EXPECT_EQ(world_ranks(even), sequence(0, size, 2));
  EXPECT_EQ(world_ranks(odd), sequence(1, size, 2));
  EXPECT_EQ(world_ranks(odd_again), sequence(1, size, 2));
  EXPECT_EQ(world_ranks(rest), sequence(1, size));
  EXPECT_EQ(none, MPI_GROUP_EMPTY);
  int answer = 0;
  OK(MPI_Group_compare(all, world, &answer));
  EXPECT_EQ(answer, size == 1 ? MPI_IDENT : MPI_SIMILAR);
  OK(MPI_Group_rank(even, &answer));
  EXPECT_EQ(answer, rank_in() % 2 == 0 ? rank_in() / 2 : int{MPI_UNDEFINED});
  Ints translated(2);
  OK(MPI_Group_translate_ranks(world, 2, Ints{MPI_PROC_NULL, 0}.data(), odd, translated.data()));
  EXPECT_EQ(translated, (Ints{MPI_PROC_NULL, MPI_UNDEFINED}));
  OK(MPI_Group_free(none.out()));
  EXPECT_EQ(none, MPI_GROUP_NULL);
}

TEST(Group, BadInput) {
  const OwnedGroup world = group_of(MPI_COMM_WORLD);
  MPI_Group made = MPI_GROUP_NULL;
  FAILS_WITH(MPI_ERR_RANK, MPI_Group_incl(world, 1, Ints{size_of()}.data(), &made));
  FAILS_WITH(MPI_ERR_RANK, MPI_Group_excl(world, 2, Ints{0, 0}.data(), &made));
  int ranges[4][3] = {{0, 0, 0}, {0, INT_MAX, 1}, {0, 0, 1}, {0, 0, INT_MIN}};
  FAILS_WITH(MPI_ERR_ARG, MPI_Group_range_incl(world, 1, ranges, &made));
  FAILS_WITH(MPI_ERR_RANK, MPI_Group_range_incl(world, 1, ranges + 1, &made));
  FAILS_WITH(MPI_ERR_RANK, MPI_Group_range_excl(world, 2, ranges + 2, &made));
  FAILS_WITH(MPI_ERR_GROUP, MPI_Group_free(&made));
}

}  // namespace
