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

// Keeps the communicator from taking shared memory that the collectives of others could use for long data.
void expect_only_short_data(comm::Comm& comm);

// All members call these two, but the data stays within each node. The root is the node's lowest rank.
runtime::Task bcast_in_node(comm::Comm& comm, void* data, std::size_t size);
runtime::Task allgather_in_node(comm::Comm& comm, const void* mine, void* all, std::size_t size);
// An allgather into memory that the ranks of each node share, so that only one of them receives the data.
// `table` has `size` bytes for each rank. The node's own entries must be there before any of its ranks calls.
runtime::Task complete_shared_table(comm::Comm& comm, void* table, std::size_t size);

}  // namespace vb::coll
