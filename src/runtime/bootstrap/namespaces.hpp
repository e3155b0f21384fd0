// Ranks in network namespaces of their own.
//
// A node's ranks pass shared memory and wake each other through NodeSockets, for which no other kind of
// namespace is an obstacle. A socket stays in the network namespace in which it was made. So a rank that is
// in another than its neighbours has its sockets made for it: by Verbena's mpiexec, or under other launchers
// by the node's first rank, which it reaches through a socket in a folder that both see.
#pragma once

#include "runtime/bootstrap/directory.hpp"

namespace vb::runtime {

// Before the job's first fence, once this process has all its NodeSockets.
void prepare_node_sockets(Directory& directory, std::span<const std::uint32_t> neighbours);

// Collective over the job, after that fence. It takes one look-up, unless some rank has left its launcher's
// network namespace. If ranks of one node still cannot reach each other, it warns, cuts `nodes` into the
// parts that can, and returns false.
bool connect_node_sockets(Directory& directory, std::span<const std::uint32_t> neighbours, NodeMap& nodes);

}  // namespace vb::runtime
