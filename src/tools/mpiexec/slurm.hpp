// The steps that mpiexec asks srun for. Each task of a step is mpiexec again. To reach the only node of an
// allocation from outside there is one task, the proxy, which runs the job as it would outside Slurm. In an
// allocation of several nodes, each task turns into its rank's program.
#pragma once

#include "tools/mpiexec/mapping.hpp"

namespace vb::mpiexec {

// A task's only argument.
inline constexpr const char* task_option = "--as-srun-task";
inline constexpr const char* proxy_option = "--as-srun-proxy";

// Maps the ranks, returns srun's command line, and changes this process's environment to what srun needs.
std::vector<std::string> prepare_step(Options options, const Allocation& allocation);
// The same for a SignalStep.
std::vector<std::string> prepare_signal_step();

// In a task: the options that prepare_step has passed on.
Options inherited_options();
[[noreturn]] void become_rank(const Options& options);

}  // namespace vb::mpiexec
