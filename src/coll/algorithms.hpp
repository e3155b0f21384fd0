// The algorithms. They lie in algorithms/, hierarchical/ and shm/, in files that open with their cost: p is
// the number of ranks, n the bytes of the whole vector, k the plan's radix, and logarithms are rounded up. A
// function that has only the name of its collective is in select.cpp, and chooses among the rest of its
// family.
//
// A task's arguments must outlive it. The choosing functions may do local copies before they return their
// task, so call them only when it is time to run it.
#pragma once

#include "coll/reducer.hpp"
#include "coll/team.hpp"
#include "mpi_types.h"

namespace vb::coll {

// As the root of `gather_shm` or `reduce_shm`, this gives every rank the result.
inline constexpr int all_ranks = -1;

// A task that ends at once.
Task nothing();

Task barrier(Team team);
Task barrier_shm(Team team);
Task barrier_hierarchical(Team team);
Task barrier_dissemination(Team team);

Task bcast(Team team, Buffer data, int root);
Task bcast_shm(Team team, Buffer data, int root);
Task bcast_hierarchical(Team team, Buffer data, int root);
Task bcast_knomial(Team team, Buffer data, int root);
Task bcast_scatter_allgather(Team team, Buffer data, int root);
Task bcast_pipeline(Team team, Buffer data, int root);
Task bcast_double_tree(Team team, Buffer data, int root);

// In gather and scatter every rank must give the sizes of all parts. The "v" forms and the linear algorithms
// need them only at the root, and also take a list of parts. The hierarchical ones need equal parts.
Task gather(Team team, Buffer mine, Parts all, int root);
Task gatherv(Team team, Buffer mine, Parts all, int root);
Task gather_shm(Team team, Buffer mine, Parts all, int root);
Task gather_hierarchical(Team team, Buffer mine, Parts all, int root);
Task gatherv_hierarchical(Team team, Buffer mine, Parts all, int root);
Task gather_knomial(Team team, Buffer mine, Parts all, int root);
Task gather_linear(Team team, Buffer mine, Parts all, int root);

Task scatter(Team team, Parts all, Buffer mine, int root);
Task scatterv(Team team, Parts all, Buffer mine, int root);
Task scatter_shm(Team team, Parts all, Buffer mine, int root);
Task scatter_hierarchical(Team team, Parts all, Buffer mine, int root);
Task scatterv_hierarchical(Team team, Parts all, Buffer mine, int root);
Task scatter_knomial(Team team, Parts all, Buffer mine, int root);
Task scatter_linear(Team team, Parts all, Buffer mine, int root);

Task allgather(Team team, Buffer mine, Parts all);
Task allgather_shm(Team team, Buffer mine, Parts all);
Task allgather_hierarchical(Team team, Buffer mine, Parts all);
Task allgather_bruck(Team team, Buffer mine, Parts all);
Task allgather_recursive_multiplying(Team team, Buffer mine, Parts all);
Task allgather_ring(Team team, Buffer mine, Parts all);

// The parts have one size, except that the "v", in-place and pairwise forms also take a list.
Task alltoall(Team team, Parts out, Parts in);
Task alltoallv(Team team, Parts out, Parts in);
Task alltoall_in_place(Team team, Parts both);
Task alltoall_shm(Team team, Parts out, Parts in);
Task alltoall_hierarchical(Team team, Parts out, Parts in);
Task alltoall_bruck(Team team, Parts out, Parts in);
Task alltoall_pairwise(Team team, Parts out, Parts in);
Task alltoallv_padded(Team team, Parts out, Parts in);
// What `alltoallv_padded` does once it has chosen to pad the blocks of up to `longest` bytes.
Task alltoallv_padded_to(Team team, Parts out, Parts in, std::size_t longest);
// The nanoseconds that an alltoall of such blocks saves, if it replaces so many messages from a rank.
double time_saved_by_padding(const Team& team, std::size_t messages, std::size_t block);
Task alltoall_pairwise_in_place(Team team, Parts both);

// `out` matters only at the root.
Task reduce(Team team, Reduction job, int root);
Task reduce_shm(Team team, Reduction job, int root);
Task reduce_hierarchical(Team team, Reduction job, int root);
Task reduce_knomial(Team team, Reduction job, int root);
Task reduce_rabenseifner(Team team, Reduction job, int root);
Task reduce_pipeline(Team team, Reduction job, int root);
Task reduce_double_tree(Team team, Reduction job, int root);

Task allreduce(Team team, Reduction job);
Task allreduce_shm(Team team, Reduction job);
Task allreduce_hierarchical(Team team, Reduction job);
Task allreduce_linear(Team team, Reduction job);
Task allreduce_recursive_doubling(Team team, Reduction job);
Task allreduce_recursive_multiplying(Team team, Reduction job);
Task allreduce_rabenseifner(Team team, Reduction job);
Task allreduce_ring(Team team, Reduction job);

// `in` is `job.in` in parts. `job.out` takes this rank's part; it is that part of `in`, or apart from `in`.
Task reduce_scatter(Team team, Reduction job, Parts in);
Task reduce_scatter_shm(Team team, Reduction job, Parts in);
Task reduce_scatter_recursive_halving(Team team, Reduction job, Parts in);
Task reduce_scatter_recursive_multiplying(Team team, Reduction job, Parts in);
Task reduce_scatter_ring(Team team, Reduction job, Parts in);
Task reduce_scatter_pairwise(Team team, Reduction job, Parts in);

Task scan(Team team, Reduction job, bool exclusive);
Task scan_shm(Team team, Reduction job, bool exclusive);
Task scan_recursive_doubling(Team team, Reduction job, bool exclusive);

}  // namespace vb::coll
