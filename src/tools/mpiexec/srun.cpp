#include "tools/mpiexec/srun.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/allocation.hpp"
#include "tools/mpiexec/ending.hpp"
#include "tools/mpiexec/process.hpp"

namespace vb::mpiexec {
namespace {

// Nothing if the command fails.
std::optional<std::string> output_of(const std::vector<std::string>& command) {
  Pipe pipe;
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t pid = fork_for_slurm(true);
  if (pid == 0) {
    dup2(pipe.writer.get(), STDOUT_FILENO);
    become(command);
  }
  pipe.writer = {};
  std::string text;
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = read(pipe.reader.get(), buffer.data(), buffer.size())) > 0;)
    text.append(buffer.data(), size);
  int status = 0;
  waitpid(pid, &status, 0);
  return status == 0 ? std::optional(text) : std::nullopt;
}

// Each component of a heterogeneous job has a number of its own.
std::vector<std::string> job_ids() {
  std::vector<std::string> jobs;
  while (const char* job = std::getenv(fmt::format("SLURM_JOB_ID_HET_GROUP_{}", jobs.size()).c_str()))
    jobs.emplace_back(job);
  if (jobs.empty()) jobs.push_back(text_in("SLURM_JOB_ID"));
  return jobs;
}

// Slurm's name for the step that our srun has started; empty if it has not yet. Of a heterogeneous step,
// there is one for each component.
std::vector<std::string> steps_of(pid_t srun) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::string here = split(host.data(), '.').at(0);
  std::vector<std::string> steps;
  std::string listing;
  for (const std::string& job : job_ids())
    listing += output_of({"scontrol", "--oneliner", "show", "step", job}).value_or("");
  for (const std::string& line : split(listing, '\n')) {
    const std::vector<std::string> fields = split(line, ' ');
    const auto is_ours = [&](const std::string& field) {
      return field.starts_with("SrunHost:Pid=" + here) && field.ends_with(fmt::format(":{}", srun));
    };
    if (std::ranges::any_of(fields, is_ours)) steps.push_back(fields[0].substr(fields[0].find('=') + 1));
  }
  return steps;
}

// srun passes SIGUSR1 and SIGUSR2 on, but answers SIGTERM by killing the step.
void signal_ranks(pid_t srun, int signal) {
  if (signal != SIGUSR1 && signal != SIGUSR2) {
    std::vector<std::string> command = steps_of(srun);
    const bool started = !command.empty();
    command.insert(command.begin(), {"scancel", "--quiet", fmt::format("--signal={}", signal)});
    if ((started && output_of(command)) || !asks_to_stop(signal)) return;
    signal = SIGTERM;
  }
  kill(srun, signal);
}

}  // namespace

pid_t fork_for_slurm(bool own_group) {
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw_setup_error("cannot start one of Slurm's commands: {}", errno_text(errno));
  if (pid > 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(1);
  if (own_group) setpgid(0, 0);
  unblock_signals();
  return 0;
}

void become(std::vector<std::string> command) {
  execvp(command[0].c_str(), argument_vector(command).data());
  _exit(complain(1, fmt::format("cannot run {}: {}; in a Slurm allocation, put Slurm's commands in PATH",
                                command[0], errno_text(errno))));
}

bool srun_is_in_path() {
  return std::ranges::any_of(split(text_in("PATH"), ':'), [](const std::string& folder) {
    return access((folder + "/srun").c_str(), X_OK) == 0;
  });
}

bool slurm_may_bind_tasks() {
  for (const std::string& line : split(output_of({"scontrol", "show", "config"}).value_or(""), '\n')) {
    if (line.starts_with("TaskPlugin ")) return !line.ends_with("none") && !line.ends_with("(null)");
  }
  return true;
}

int run_srun(std::vector<std::string> command, Clock::time_point time_limit) {
  const sigset_t signals = block_signals();
  const Descriptor pending(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  const bool at_terminal = isatty(STDIN_FILENO) != 0;  // Only our own process group may read from it.
  const pid_t srun = fork_for_slurm(!at_terminal);
  if (srun == 0) become(std::move(command));
  Clock::time_point deadline = never;
  std::optional<int> own_status;
  int status = 0, stop_signal = 0;
  while (waitpid(srun, &status, WNOHANG) == 0) {
    pollfd source{pending.get(), POLLIN};
    poll(&source, 1, milliseconds_until(std::min(deadline, time_limit)));
    if (signalfd_siginfo info{}; read(pending.get(), &info, sizeof info) > 0) {
      const int signal = static_cast<int>(info.ssi_signo);
      if (signal == abandon_signal) return 1;
      if (signal == SIGCHLD || (at_terminal && from_keyboard(signal, info.ssi_code))) continue;
      signal_ranks(srun, signal);
      if (!asks_to_stop(signal)) continue;
      stop_signal = signal;
      // When Slurm ends a job, it gives the ranks the time that the site has chosen.
      if (!is_slurm(static_cast<pid_t>(info.ssi_pid)))
        deadline = std::min(deadline, Clock::now() + grace_after_signal);
    } else if (Clock::now() >= time_limit && !own_status) {
      own_status = complain(timed_out().status, timed_out().message);
      time_limit = Clock::now() + time_for_reports;
    } else if (Clock::now() >= time_limit) {
      time_limit = never;
      signal_ranks(srun, SIGTERM);
      deadline = std::min(deadline, Clock::now() + grace_after_failure);
    } else if (Clock::now() >= deadline) {
      if (!own_status) own_status = complain(stopped(stop_signal).status, stopped(stop_signal).message);
      deadline = never;
      kill(srun, SIGTERM);
    }
  }
  return own_status.value_or(exit_status(status));
}

}  // namespace vb::mpiexec
