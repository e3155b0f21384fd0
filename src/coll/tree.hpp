// The one tree over a team's ranks. Every reduction brackets its operands as this tree does, lower ranks on
// the left. So no algorithm needs a commutative operation, and all of them round alike.
//
// It is the complete binary tree with the most leaves that the ranks can fill. The ranks left over make the
// first leaves pairs: with 6 ranks it is ((0 1) (2 3)) (4 5).
#pragma once

#include <algorithm>
#include <bit>

namespace vb::coll {

struct Tree {
  explicit Tree(int ranks)
      : leaves(static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks)))), pairs(ranks - leaves) {}
  int leaf_of(int rank) const { return rank < 2 * pairs ? rank / 2 : rank - pairs; }
  int first_rank(int leaf) const { return leaf + std::min(leaf, pairs); }

  int leaves, pairs;
};

// The rank that represents a subtree on the way to or from a root: the root if it is among the ranks `low` to
// `high` - 1, and otherwise the lowest.
inline int head_of(int low, int high, int root) { return low <= root && root < high ? root : low; }

// The tree cut into levels, on each of which up to `radix` subtrees join into a group. The radix is a power
// of two, so a group is a subtree too, and `Reducer::combine_all` of its parts keeps the brackets. Every
// group is a range of ranks. Level 0 joins single ranks, and the last level has one group.
//
// Data that is only moved needs no brackets. It can use the `aligned` tree, whose subtrees start at multiples
// of their size, as caches and switches do. The last group of a level then lacks the ranks that do not exist.
class Levels {
 public:
  Levels(int ranks, int radix, bool aligned = false)
      : ranks_(ranks),
        bits_(bits_for(ranks)),
        count_((bits_ + bits_for(radix) - 1) / bits_for(radix)),
        tree_(aligned && bits_ < 31 ? 1 << bits_ : ranks) {}
  int count() const { return count_; }

  struct Group {
    int first(int part) const {
      return leaves_each == 0 ? tree.first_rank(leaf) + part
                              : std::min(tree.first_rank(leaf + part * leaves_each), ranks);
    }
    int size(int part) const { return first(part + 1) - first(part); }
    int low() const { return first(0); }
    int high() const { return first(parts); }

    Tree tree;
    int ranks;
    int leaf, leaves_each;  // Its first leaf, and those of each part; 0 if the parts are single ranks.
    int parts, own;         // `own` is the part that holds the rank which was asked for.
  };
  Group group(int level, int rank) const {
    const int leaves = width(level), own_leaf = tree_.leaf_of(rank), leaf = own_leaf & -leaves;
    const int low = tree_.first_rank(leaf), size = std::min(tree_.first_rank(leaf + leaves), ranks_) - low;
    if (level == 0) return {tree_, ranks_, leaf, 0, size, rank - low};
    const int each = width(level - 1);
    return {tree_, ranks_, leaf, each, (std::min(size, leaves) - 1) / each + 1, (own_leaf - leaf) / each};
  }

 private:
  static int bits_for(int count) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(count - 1)));
  }
  // The leaves of a group. The levels share the bits of a rank evenly. Spare bits go to the end that is only
  // partly filled: the pairs, which take the lowest bit, or else the top.
  int width(int level) const {
    const int bits = bits_ * (level + 1);
    return 1 << (tree_.pairs > 0 ? (bits + count_ - 1) / count_ - 1 : bits / count_);
  }

  int ranks_, bits_, count_;
  Tree tree_;
};

}  // namespace vb::coll
