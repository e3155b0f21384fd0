// Nested groups of a node's ranks, as one rank sees them: the groups that it is in, from the smallest to the
// one of all ranks. No group has more than `fan_in` parts.
#pragma once

#include <span>
#include <vector>

#include "coll/shm/places.hpp"

namespace vb::coll {

class Hierarchy {
 public:
  static constexpr int fan_in = 8;
  using Group = std::span<const int>;  // Its first rank is its head.

  struct Level {
    Group group;
    std::vector<Group> parts;  // Groups of the level below, or single ranks.
    int index;                 // This rank's, in `group`.
    bool is_hardware;          // Whether its groups are L3 caches, NUMA nodes or packages.
  };

  // The groups follow the hardware, wherever the ranks lie.
  static Hierarchy of_hardware(std::span<const Place> places, int rank);
  // The groups are subtrees of tree.hpp, so that reducing part by part brackets the operands as that does.
  // They match the hardware if the ranks fill it in order, with a power of two in each L3 cache.
  static Hierarchy of_subtrees(std::span<const Place> places, int rank);

  Hierarchy(Hierarchy&&) = default;
  Hierarchy& operator=(Hierarchy&&) = default;
  ~Hierarchy() = default;

  bool contains(Group group, int rank) const {
    return static_cast<std::size_t>(&order_[position_[rank]] - group.data()) < group.size();
  }

  // Every rank has the same number of them.
  std::vector<Level> levels;

 private:
  // Where each group begins in `order_`, and where the last one ends.
  using Partition = std::vector<int>;
  Hierarchy(std::vector<int> order, int rank);
  // Adds a level, after as many as are needed below it to keep to `fan_in`. It must be coarser than the last.
  void add(const Partition& partition, bool is_hardware);

  std::vector<int> order_, position_;
  int own_position_;
  Partition top_;  // Of the last level.
};

}  // namespace vb::coll
