// A barrier over the whole job that needs neither a communicator nor the launcher's fence.
#pragma once

namespace vb::runtime {

// At most once in a process. It has no time limit, and answers peers while it waits.
void job_barrier();

}  // namespace vb::runtime
