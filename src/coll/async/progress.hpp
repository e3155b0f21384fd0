// Collectives that finish while the application computes. They are the ordinary algorithms, run as tasks of
// the service channel over the ordinary protocols. docs/offload.md has the whole picture.
#pragma once

#include <variant>

#include "coll/calls.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll::async {

using Arguments = std::variant<Barrier, Bcast, Reduce, Allreduce, Allgather, Alltoall>;

// For the calls that executors.cpp sends to the background. A request is started, unless it is persistent.
pt2pt::Request& make_request(comm::Comm& comm, const Call& call, bool persistent, Arguments arguments);
pt2pt::Request& start_atomic_barrier(comm::Comm& comm, const Call& call);
pt2pt::Request& start_by_ucc(comm::Comm& comm, const Call& call, Arguments arguments);

}  // namespace vb::coll::async
