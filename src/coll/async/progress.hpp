// Collectives that finish while the application computes. They are the ordinary algorithms, run as tasks of
// the service channel over the ordinary protocols. docs/offload.md has the whole picture.
#pragma once

#include "coll/calls.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll::async {

// The request of a call that is offloaded, and has then taken `arguments`; otherwise null. All ranks decide
// alike. The request is started, unless it is persistent.
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Barrier& arguments);
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Bcast& arguments);
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Reduce& arguments);
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Allreduce& arguments);
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Allgather& arguments);
pt2pt::Request* attempt(comm::Comm& comm, const Call& call, bool persistent, Alltoall& arguments);
template <class Other>
pt2pt::Request* attempt(comm::Comm& /*comm*/, const Call& /*call*/, bool /*persistent*/, Other& /*other*/) {
  return nullptr;
}

}  // namespace vb::coll::async
