// Starting another job. The spawning root opens a port, and the new job connects to it in MPI_Init.
#pragma once

#include <functional>

#include "comm/comm.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::session {

// Collective over `comm`.
Ref<comm::Comm> spawn(comm::Comm& comm, int root,
                      const std::function<std::vector<runtime::Program>()>& roots_programs);

// Collective over `world`. Does nothing in a job that was not spawned.
void meet_parent(comm::Comm& world);
// Null if there is none, or once the user has freed it.
comm::Comm* parent();

}  // namespace vb::session
