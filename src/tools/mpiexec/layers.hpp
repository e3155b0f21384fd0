// Finds out which MPI library a program was built for.
#pragma once

#include "tools/mpiexec/options.hpp"

namespace vb::mpiexec {

// Sets the ABI of each program that has no --abi, by the libraries that it needs. Where the command is such
// as `numactl -l ./app`, the first of its words that names a program with an MPI library decides.
void choose_layers(Options& options);

}  // namespace vb::mpiexec
