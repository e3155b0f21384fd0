#include "tools/mpiexec/ending.hpp"

#include <sys/wait.h>

#include <cstring>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::mpiexec {

Failure killed(int signal, std::string_view what) {
  return {128 + signal, fmt::format("{} by signal {} ({})", what, signal, strsignal(signal))};
}

int exit_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string complaint(const std::string& message) { return fmt::format("mpiexec: {}\n", message); }

int complain(int status, const std::string& message) {
  std::fputs(complaint(message).c_str(), stderr);
  return status;
}

Clock::time_point time_limit(const std::optional<std::string>& option) {
  const char* given = option ? option->c_str() : std::getenv("MPIEXEC_TIMEOUT");
  if (given == nullptr || trim(given).empty()) return never;
  const std::int64_t seconds = parse_integer(given).value_or(-1);
  if (seconds < 0 || seconds > 1'000'000'000) {
    throw Failure{2, fmt::format("{} is \"{}\"; set it to whole seconds, or 0 for no limit",
                                 option ? "--timeout" : "MPIEXEC_TIMEOUT", trim(given))};
  }
  if (seconds == 0) return never;
  // A signal would end a rank's wrapper script, or run the program's own handler. So the ranks are told the
  // time, which is a little after the limit so that their reports follow our line.
  const auto report = std::chrono::system_clock::now().time_since_epoch() + std::chrono::seconds(seconds) +
                      std::chrono::milliseconds(100);
  setenv("VERBENA_STUCK_AT", std::to_string(report / std::chrono::milliseconds(1)).c_str(), 1);
  return Clock::now() + std::chrono::seconds(seconds);
}

sigset_t block_signals() {
  std::signal(SIGCHLD, SIG_DFL);
  // Batch systems warn of a time limit with whichever signal the user chooses.
  std::vector wanted{SIGCHLD, abandon_signal, SIGHUP,  SIGINT, SIGQUIT, SIGTERM,
                     SIGUSR1, SIGUSR2,        SIGALRM, SIGURG, SIGXCPU};
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) wanted.push_back(signal);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : wanted) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGPIPE);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return signals;
}

void unblock_signals() {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

bool is_slurm(pid_t sender) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", sender)) >> name;
  return name == "slurmstepd";
}

}  // namespace vb::mpiexec
