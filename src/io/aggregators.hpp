// Which ranks access the file in a collective call, and which parts each takes.
#pragma once

#include <vector>

#include "coll/nodes.hpp"
#include "io/hints.hpp"

namespace vb::io {

// How many there are. Where the file's servers are known and no hint gives the number, it is a multiple or a
// divisor of theirs, so that each server hears from the same few. `nodes` is null on one node.
Count aggregator_count(const FileHints& hints, const coll::Nodes* nodes, int ranks);
// Their ranks. They are spread over the nodes, and within a node over its ranks, under any placement.
std::vector<int> choose_aggregators(Count count, const coll::Nodes* nodes, int ranks);

// The file is cut into domains from its start, and the aggregators take them in turn. A domain is a whole
// number of stripes. `range` is how much of the file the call spans.
Count domain_size(const FileHints& hints, Count range);

}  // namespace vb::io
