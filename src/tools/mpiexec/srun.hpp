// Running srun as a child, so that signals and the time limit work as they do outside Slurm.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tools/mpiexec/output.hpp"

namespace vb::mpiexec {

// Forks a child that gets SIGTERM if mpiexec dies. With `own_group`, signals to mpiexec's process group do
// not reach it.
pid_t fork_for_slurm(bool own_group);
[[noreturn]] void become(std::vector<std::string> command);

bool srun_is_in_path();
// False if the cluster has no task plug-in, and so never binds tasks to CPUs.
bool slurm_may_bind_tasks();
// Returns mpiexec's exit status.
int run_srun(std::vector<std::string> command, Clock::time_point time_limit);

}  // namespace vb::mpiexec
