// What ends a job early: failures, signals and the time limit.
#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <string_view>

#include "tools/mpiexec/output.hpp"

namespace vb::mpiexec {

// Why a job ends early, and mpiexec's exit status.
struct Failure {
  int status;
  std::string message;
};

Failure killed(int signal, std::string_view what);
inline Failure stopped(int signal) { return killed(signal, "the job was stopped"); }
inline Failure timed_out() {
  return {124, "the job ran out of the time that --timeout or MPIEXEC_TIMEOUT gives it"};
}
// Converts a result of waitpid to an exit status, as a shell does.
int exit_status(int wait_status);
// Formats the message as a line that starts with "mpiexec: ".
std::string complaint(const std::string& message);
// Prints that line, and returns the status.
int complain(int status, const std::string& message);

// From the value of --timeout, or else MPIEXEC_TIMEOUT, counting from now. It also sets the variable that
// makes the ranks report at that time what they wait for, for which they get `time_for_reports`.
Clock::time_point time_limit(const std::optional<std::string>& option);
inline constexpr std::chrono::seconds time_for_reports{1};

// How long ranks have to exit by themselves before they are killed.
inline constexpr std::chrono::seconds grace_after_failure{1};
inline constexpr std::chrono::seconds grace_after_signal{5};

// Ends the job at once, with no time for the ranks to tidy up.
inline constexpr int abandon_signal = SIGPWR;

// Blocks and returns SIGCHLD, abandon_signal and the signals that are passed on to the ranks. One that nohup
// ignores stays ignored.
sigset_t block_signals();
// For a child, before it runs another program.
void unblock_signals();

inline bool asks_to_stop(int signal) {
  return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

// True for a key pressed at the terminal, which has signalled our whole process group.
inline bool from_keyboard(int signal, int code) {
  return code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
}

// Whether the sender of a signal is Slurm's daemon for a step.
bool is_slurm(pid_t sender);

}  // namespace vb::mpiexec
