// What each algorithm takes by the model, with the plan that makes it least. The names are those of
// algorithms.hpp. A scatter costs what a gather does.
#pragma once

#include "coll/cost/model.hpp"

namespace vb::coll::cost {

using Estimator = Estimate(const Problem&);

Estimator barrier_hierarchical, barrier_dissemination;
Estimator bcast_hierarchical, bcast_binomial, bcast_knomial, bcast_scatter_allgather, bcast_pipeline,
    bcast_double_tree;
Estimator gather_hierarchical, gatherv_hierarchical, gather_binomial, gather_knomial, gather_linear;
Estimator allgather_hierarchical, allgather_bruck, allgather_recursive_multiplying, allgather_ring;
Estimator alltoall_hierarchical, alltoall_bruck, alltoall_pairwise, alltoallv_padded;
Estimator reduce_hierarchical, reduce_binomial, reduce_knomial, reduce_rabenseifner, reduce_pipeline,
    reduce_double_tree;
Estimator allreduce_hierarchical, allreduce_linear, allreduce_recursive_doubling,
    allreduce_recursive_multiplying, allreduce_rabenseifner, allreduce_ring;
Estimator reduce_scatter_recursive_halving, reduce_scatter_recursive_multiplying, reduce_scatter_pairwise,
    reduce_scatter_ring;

// The time of the algorithm that the rules choose when there is no shared memory. select.cpp defines these.
double barrier(const Problem& problem);
double bcast(const Problem& problem);
double gather(const Problem& problem);
double allgather(const Problem& problem);
double alltoall(const Problem& problem);
double reduce(const Problem& problem);
double allreduce(const Problem& problem);
double reduce_scatter(const Problem& problem);

}  // namespace vb::coll::cost
