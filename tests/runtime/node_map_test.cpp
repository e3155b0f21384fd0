#include "runtime/bootstrap/node_map.hpp"

#include <gtest/gtest.h>

#include <array>

namespace {

using vb::runtime::NodeMap;

std::string nodes(const NodeMap& map, unsigned ranks) {
  std::string text;
  for (unsigned rank = 0; rank < ranks; ++rank) text += std::to_string(map[rank]);
  return text;
}

std::string nodes(std::string_view mapping, unsigned ranks) {
  const auto map = NodeMap::parse(mapping);
  return map ? nodes(*map, ranks) : "unreadable";
}

TEST(NodeMap, ReadsBlockCyclicAndUnevenLayouts) {
  EXPECT_EQ(nodes("(vector,(0,2,3))", 6), "000111");
  EXPECT_EQ(nodes("(vector,(0,3,1))", 7), "0120120");
  EXPECT_EQ(nodes("(vector,(0,1,3),(1,2,2))", 7), "0001122");
  EXPECT_EQ(nodes("(vector,(0,2,1),(0,2,1),(0,1,1))", 5), "01010");
}

TEST(NodeMap, RefusesWhatItCannotRead) {
  for (const char* mapping :
       {"", "(vector,)", "(vector,(0,0,1))", "(vector,(0,1))", "(vector,(0,x,1))", "(vector,(0,1,2),(1,"}) {
    EXPECT_EQ(nodes(mapping, 1), "unreadable") << mapping;
  }
}

TEST(NodeMap, ListsTheRanksOfOneNode) {
  for (const char* mapping : {"(vector,(0,2,3))", "(vector,(0,3,1))", "(vector,(0,1,3),(1,2,2))",
                              "(vector,(0,2,1),(0,3,2),(0,1,1))"}) {
    const NodeMap map = NodeMap::parse(mapping).value_or(NodeMap());
    for (unsigned ranks = 1; ranks < 24; ++ranks) {
      std::array<std::vector<std::uint32_t>, 4> expected;
      for (unsigned rank = 0; rank < ranks; ++rank) expected.at(map[rank]).push_back(rank);
      for (unsigned node = 0; node < expected.size(); ++node)
        EXPECT_EQ(map.ranks_on(node, ranks), expected[node]) << mapping << ", " << ranks << " ranks";
    }
  }
  EXPECT_EQ(nodes(NodeMap::from_sizes({2, 2, 1, 3}), 8), "00112333");
}

TEST(NodeMap, GroupsEqualLabelsAndSplitsNodes) {
  EXPECT_EQ(nodes(NodeMap::from_labels({"b", "a", "b", "c"}), 4), "0102");
  EXPECT_EQ(nodes(NodeMap::from_labels({"a", "a", "a", "b", "b", "b", "b"}).split({"x", "x", "y"}, 7), 7),
            "0012232");
}

}  // namespace
