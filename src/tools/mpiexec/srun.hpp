// Running srun as a child, so that signals and the time limit work as they do outside Slurm.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tools/mpiexec/output.hpp"

namespace vb::mpiexec {

// The child gets SIGTERM if mpiexec dies. A signal to our process group does not reach one that has its own.
pid_t fork_for_slurm(bool own_group);
[[noreturn]] void become(std::vector<std::string> command);

bool srun_is_in_path();
// False if the cluster has no plug-in for that.
bool slurm_may_bind_tasks();
// Returns mpiexec's exit status.
int run_srun(std::vector<std::string> command, Clock::time_point time_limit);

}  // namespace vb::mpiexec
