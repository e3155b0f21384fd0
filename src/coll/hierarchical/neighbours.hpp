// Neighbour collectives that send all short blocks from one node to another in one message. On each node one
// rank handles the traffic with a given other node. A block then takes three hops: to the handler on its
// sender's node, to the one on its receiver's node, and to its receiver. Long blocks, and those within a
// node, go directly.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "coll/calls.hpp"

namespace vb::coll {

class NeighbourRoutes {
 public:
  // Collective. It is null on all ranks unless combining pays by the cost model, or the setting forces it.
  static std::unique_ptr<const NeighbourRoutes> make(comm::Comm& comm, std::span<const int> sources,
                                                     std::span<const int> destinations, bool cartesian);
  Task run(Team team, const NeighbourExchange& args) const;

 private:
  // A rank has a slot for each edge that passes through it. For each peer, the slots of their message in
  // order.
  using Messages = std::map<int, std::vector<int>>;
  struct Hop {
    Messages sent, received;
  };
  static Task pass_on(const Team& team, const Hop& hop, const Parts& slots);

  std::array<Hop, 3> hops_;
  std::vector<int> out_slots_, in_slots_;  // By block; -1 for one that always goes directly.
  int slots_ = 0;
};

}  // namespace vb::coll
