// Collectives between the two groups of an intercommunicator. Mostly each group works through its rank 0.
#pragma once

#include "coll/reducer.hpp"
#include "coll/team.hpp"

namespace vb::coll::inter {

// A root is MPI_ROOT or a remote rank.
Task barrier(Call& call);
Task bcast(Call& call, Buffer data, int root);
// The parts of `in` must lie end to end; it cannot be a list.
Task allgather(Call& call, Buffer out, Parts in);
Task alltoall(Call& call, Parts out, Parts in);
Task reduce(Call& call, Reduction job, int root);
Task allreduce(Call& call, Reduction job);
Task reduce_scatter(Call& call, Reduction job, Parts in);

}  // namespace vb::coll::inter
