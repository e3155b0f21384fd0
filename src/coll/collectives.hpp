// Collectives for the library's own use, on intracommunicators unless stated. Each takes its place in the
// communicator's order of collectives when it is called, so call them in the same order on every member, and
// not from a task that is already running. Then run the task on the communicator's channel:
//
//   pt2pt::run_task(*comm.channel, coll::barrier(comm));
//
// The communicator and the data must outlive the task.
#pragma once

#include <span>

#include "coll/op.hpp"
#include "comm/comm.hpp"
#include "runtime/task.hpp"

namespace vb::coll {

// The barrier also works on an intercommunicator.
runtime::Task barrier(comm::Comm& comm);
runtime::Task bcast(comm::Comm& comm, void* data, std::size_t size, int root);
// `all` receives `size` bytes from each rank.
runtime::Task allgather(comm::Comm& comm, const void* mine, void* all, std::size_t size);
// The results replace `values`.
runtime::Task allreduce(comm::Comm& comm, std::span<std::int64_t> values, Operation operation);

}  // namespace vb::coll
