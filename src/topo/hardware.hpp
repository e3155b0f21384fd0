// Where processes run: their nodes, and the parts of a node that they are bound to.
#pragma once

#include <string_view>

#include "comm/comm.hpp"

namespace vb::topo {

inline constexpr std::string_view shared_memory = "mpi_shared_memory";

// Both split functions begin with one coll::split of `parent`, which a rank that passes MPI_UNDEFINED must
// call too.

// By `shared_memory` or by one of hwloc's types. Null for a process that is not within one such resource.
Ref<comm::Comm> split_by_resource(comm::Comm& parent, std::string_view type, int key);
// By the largest kind of resource that not all members share; its name goes to `type`.
Ref<comm::Comm> split_by_next_level(comm::Comm& parent, int key, std::string& type);

// For each kind of resource in this node, whether the process is bound within one.
Ref<comm::Info> resource_info();

}  // namespace vb::topo
