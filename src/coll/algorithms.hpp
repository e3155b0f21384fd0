// The algorithms, each in a file of algorithms/ that opens with its cost: p is the number of ranks, n the
// bytes of the whole vector, and log p is rounded up. The first of each family chooses among the rest.
//
// A task's arguments must outlive it. The choosing functions may do local copies before they return their
// task, so call them only when it is time to run it.
#pragma once

#include "coll/reducer.hpp"
#include "coll/team.hpp"
#include "mpi_types.h"

namespace vb::coll {

inline constexpr int everyone = -1;  // As a root.

// What the settings ask for. A name is empty if the choice is left to the library.
std::string_view forced_barrier();
std::string_view forced_bcast();
std::string_view forced_allreduce();
bool reductions_reproducible();

Task nothing();

Task barrier(Team team);
Task barrier_shared(Team team);
Task barrier_nodes(Team team);
Task barrier_dissemination(Team team);

Task bcast(Team team, Buffer data, int root);
Task bcast_shared(Team team, Buffer data, int root);
Task bcast_nodes(Team team, Buffer data, int root);
Task bcast_tree(Team team, Buffer data, int root);
Task bcast_split(Team team, Buffer data, int root);

// Every rank gives the sizes of all parts, except to the direct algorithms, which also take a list of parts.
Task gather(Team team, Buffer mine, Parts all, int root);
Task gather_shared(Team team, Buffer mine, Parts all, int root);
Task gather_tree(Team team, Buffer mine, Parts all, int root);
Task gather_direct(Team team, Buffer mine, Parts all, int root);

Task scatter(Team team, Parts all, Buffer mine, int root);
Task scatter_shared(Team team, Parts all, Buffer mine, int root);
Task scatter_tree(Team team, Parts all, Buffer mine, int root);
Task scatter_direct(Team team, Parts all, Buffer mine, int root);

Task allgather(Team team, Buffer mine, Parts all);
Task allgather_shared(Team team, Buffer mine, Parts all);
Task allgather_nodes(Team team, Buffer mine, Parts all);
Task allgather_bruck(Team team, Buffer mine, Parts all);
Task allgather_ring(Team team, Buffer mine, Parts all);

// Parts of one size, except that the last two take any. The last one works in place.
Task alltoall(Team team, Parts out, Parts in);
Task alltoall_shared(Team team, Parts out, Parts in);
Task alltoall_bruck(Team team, Parts out, Parts in);
Task alltoall_pairwise(Team team, Parts out, Parts in);
Task alltoall_swap(Team team, Parts both);

// `out` matters only at the root.
Task reduce(Team team, Reduction job, int root);
Task reduce_shared(Team team, Reduction job, int root);
Task reduce_nodes(Team team, Reduction job, int root);
Task reduce_tree(Team team, Reduction job, int root);
Task reduce_split(Team team, Reduction job, int root);

Task allreduce(Team team, Reduction job);
Task allreduce_shared(Team team, Reduction job);
Task allreduce_nodes(Team team, Reduction job);
Task allreduce_direct(Team team, Reduction job);
Task allreduce_doubling(Team team, Reduction job);
Task allreduce_split(Team team, Reduction job);

// `in` is `job.in` in parts. `job.out` takes this rank's part; it is that part of `in`, or apart from `in`.
Task reduce_scatter(Team team, Reduction job, Parts in);
Task reduce_scatter_shared(Team team, Reduction job, Parts in);
Task reduce_scatter_halving(Team team, Reduction job, Parts in);
Task reduce_scatter_pairwise(Team team, Reduction job, Parts in);

Task scan(Team team, Reduction job, bool exclusive);
Task scan_shared(Team team, Reduction job, bool exclusive);
Task scan_doubling(Team team, Reduction job, bool exclusive);

}  // namespace vb::coll
