// One job, or its part on this node, from the first fork to the exit status.
#pragma once

#include <csignal>

#include "tools/mpiexec/debugger.hpp"
#include "tools/mpiexec/options.hpp"
#include "tools/mpiexec/output.hpp"
#include "tools/mpiexec/plan.hpp"

namespace vb::mpiexec {

// Returns mpiexec's exit status. `signals` come from block_signals.
int run_job(const Options& options, Plan& plan, ProcessTable& table, const sigset_t& signals,
            Clock::time_point time_limit);

}  // namespace vb::mpiexec
