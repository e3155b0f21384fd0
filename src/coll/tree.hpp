// The one tree over a team's ranks. Every reduction brackets its operands as this tree does, lower ranks on
// the left. So no algorithm needs a commutative operation, and all of them round alike.
//
// It is the complete binary tree with the most leaves that the ranks can fill. The ranks left over make the
// first leaves pairs: with 6 ranks it is ((0 1) (2 3)) (4 5).
#pragma once

#include <algorithm>
#include <array>
#include <bit>

namespace vb::coll {

struct Tree {
  explicit Tree(int ranks)
      : leaves(static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks)))), pairs(ranks - leaves) {}
  int leaf_of(int rank) const { return rank < 2 * pairs ? rank / 2 : rank - pairs; }
  int first_rank(int leaf) const { return leaf + std::min(leaf, pairs); }

  int leaves, pairs;
};

// One rank's edges when data flows along that tree to or from a root. Each subtree is represented by one
// rank, its head: the root if it is in the subtree, and otherwise the lowest rank. The edges between heads
// form a binomial tree. Every subtree is a range of ranks, whichever the root is, so no data needs rotating.
class TreeEdges {
 public:
  struct Subtree {
    int head, low, high;
  };

  TreeEdges(int rank, int ranks, int root) : own{rank, rank, rank + 1} {
    const Tree tree(ranks);
    const auto join = [&](int low, int high) {
      const Subtree both{low <= root && root < high ? root : low, low, high};
      if (both.head != rank) {
        parent = both.head;
        return;
      }
      if (low < own.low) {
        children[count++] = {low, low, own.low};
      } else {
        children[count++] = {own.high, own.high, high};
      }
      own = both;
    };
    const int leaf = tree.leaf_of(rank);
    if (leaf < tree.pairs) join(2 * leaf, 2 * leaf + 2);
    for (int half = 1; half < tree.leaves && parent < 0; half *= 2) {
      const int low = leaf & -(2 * half);
      join(tree.first_rank(low), tree.first_rank(low + 2 * half));
    }
  }

  int parent = -1;                   // -1 at the root.
  Subtree own;                       // The largest subtree that this rank heads: ranks `low` to `high` - 1.
  int count = 0;                     // The number of children.
  std::array<Subtree, 31> children;  // The smallest first.
};

}  // namespace vb::coll
