// How many ranks each program has, and on which nodes.
#pragma once

#include <vector>

#include "tools/mpiexec/allocation.hpp"
#include "tools/mpiexec/options.hpp"

namespace vb::mpiexec {

// Consecutive ranks on one node.
struct Block {
  int node, ranks;
};

// Settles the `ranks` of every program and the job's `size`, and returns the blocks in the order of the
// ranks. Throws if the options ask for what the allocation does not have.
std::vector<Block> map_ranks(Options& options, const Allocation& allocation);

}  // namespace vb::mpiexec
