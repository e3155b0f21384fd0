// The algorithms for a node of many ranks or several caches. The functions with "shm" in their names, in
// algorithms.hpp, choose between these and their flat forms.
#pragma once

#include "coll/reducer.hpp"
#include "coll/team.hpp"

namespace vb::coll {

// The root of these two may be `all_ranks`. It learns that all ranks have entered.
Task barrier_by_tree(Team team, int root);
Task reduce_by_tree(Team team, Reduction job, int root);

Task bcast_by_tree(Team team, Buffer data, int root);

}  // namespace vb::coll
