// One job, from the first fork to the exit status.
#pragma once

#include <csignal>

#include "tools/mpiexec/options.hpp"

namespace vb::mpiexec {

// Ends the job at once, with no time for the ranks to tidy up.
inline constexpr int abandon_signal = SIGPWR;

// Returns mpiexec's exit status. The caller has blocked `signals`, which include SIGCHLD and
// abandon_signal; the others are passed on to the ranks.
int run_job(const Options& options, const sigset_t& signals);

// Prints the message, and returns the status.
int complain(int status, const std::string& message);

// True for a key pressed at the terminal, which has signalled the ranks too: they share our process group.
inline bool from_keyboard(int signal, int code) {
  return code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
}

}  // namespace vb::mpiexec
