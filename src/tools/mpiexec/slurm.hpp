// In a Slurm allocation of several nodes, srun starts the ranks. Each of its tasks is mpiexec again, with the
// same command line, and turns into its rank's program.
#pragma once

#include "tools/mpiexec/options.hpp"

namespace vb::mpiexec {

inline constexpr const char* task_option = "--as-srun-task";

// Not inside a task of srun, whose other tasks have the other nodes.
bool has_several_nodes();
[[noreturn]] void hand_over(const Options& options, std::span<char*> words);
[[noreturn]] void become_task(std::span<char*> words);

}  // namespace vb::mpiexec
