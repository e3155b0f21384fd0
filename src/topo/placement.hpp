// Reordering: which process takes which vertex of a topology, so that few edges lie between nodes. Vertex 0
// stays with rank 0.
#pragma once

#include <span>
#include <vector>

#include "coll/creation_group.hpp"
#include "coll/nodes.hpp"
#include "topo/cartesian.hpp"

namespace vb::topo {

// The rank of the parent that takes each vertex. It is empty if every rank keeps its number, which it does
// unless another order has less weight between nodes.
using Placement = std::vector<int>;

// Whether `reorder` can make a difference on this communicator. All ranks get the same answer.
bool may_reorder(const comm::Comm& parent);
// How the first `count` ranks lie on nodes.
coll::Nodes nodes_of_first(const comm::Comm& parent, int count);

// These two communicate with nobody.
Placement place_grid(const Grid& grid, const coll::Nodes& nodes);
// An edge without a weight counts as 1.
Placement place_graph(std::span<const coll::Edge> edges, const coll::Nodes& nodes);

// Collective: a communicator of the first `count` ranks of `parent` in that order, and null on the rest.
Ref<comm::Comm> placed_ranks(comm::Comm& parent, int count, const Placement& placement);

}  // namespace vb::topo
