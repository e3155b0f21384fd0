// The tables that a communicator keeps about its members, in a job of 782 nodes of 128 ranks.
#include "coll/nodes.hpp"

#include <gtest/gtest.h>

#include <iostream>
#include <numeric>
#include <random>

#include "runtime/runtime.hpp"
#include "support/heap.h"

namespace {

using vb::coll::Nodes;
using vb::comm::Group;
using vb::comm::Peer;

constexpr int node_count = 782, per_node = 128, ranks = node_count * per_node;

void expect_growth(const char* what, std::int64_t before, std::int64_t least, std::int64_t most) {
  const std::int64_t bytes = heap_in_use() - before;
  std::cout << what << ": " << bytes << " bytes\n";
  EXPECT_GE(bytes, least) << what;
  EXPECT_LE(bytes, most) << what;
}

TEST(LargeJob, NodesKeepNothingForRanksElsewhere) {
  for (const bool cyclic : {false, true}) {
    const auto node_of = [cyclic](int rank) { return cyclic ? rank % node_count : rank / per_node; };
    const auto label = [&](int rank) { return static_cast<std::uint32_t>(9000 - 7 * node_of(rank)); };
    const std::int64_t before = heap_in_use();
    const Nodes nodes(ranks, label, 54321);
    expect_growth(cyclic ? "cyclic nodes" : "block nodes", before, 16 * std::int64_t{node_count}, 32 << 10);

    EXPECT_EQ(nodes.consecutive, !cyclic);
    EXPECT_EQ(nodes.own, node_of(54321));
    const std::vector<int> members = nodes.members();
    for (int place = 0; place < ranks; ++place) {
      const int node = place / per_node, index = place % per_node, rank = members[place];
      ASSERT_EQ(rank, cyclic ? index * node_count + node : place);
      ASSERT_EQ(nodes.node_of(rank), node);
      ASSERT_EQ(rank == nodes.counterparts[node], index == nodes.rank_in_node(54321));
      ASSERT_EQ(nodes.rank_in_node(rank), node == nodes.own ? index : 0);
    }
  }
}

TEST(LargeJob, AGroupIsIndexedOnlyForASearch) {
  std::vector<Peer> members(ranks);
  std::iota(members.begin(), members.end(), 0);
  std::shuffle(members.begin(), members.end(), std::mt19937(1));
  constexpr std::int64_t list = 4 * std::int64_t{ranks}, slack = 16 << 10;
  const std::int64_t before = heap_in_use();
  const Group shuffled(members);
  EXPECT_EQ(members[shuffled.rank_of(vb::runtime::self())], vb::runtime::self());
  expect_growth("a shuffled group", before, list, list + slack);
  EXPECT_EQ(shuffled.rank_of(members[777]), 777);
  expect_growth("the same after a search", before, 2 * list, 2 * list + slack);
}

}  // namespace
