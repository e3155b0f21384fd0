// mpiexec is two processes. The one that the user started only relays signals and the exit status. Its
// child runs the job, and so is still there to clear up when the first is killed.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "base/error.hpp"
#include "tools/mpiexec/job.hpp"
#include "tools/mpiexec/pmi_server.hpp"
#include "tools/mpiexec/slurm.hpp"

namespace vb::mpiexec {
namespace {

// Blocks and returns the signals that mpiexec waits for. One that nohup ignores stays ignored.
sigset_t block_signals() {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, abandon_signal, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGPIPE);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  return signals;
}

int relay(pid_t supervisor, const sigset_t& signals) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&signals, &info);
    if (signal > 0 && signal != SIGCHLD && !from_keyboard(signal, info.si_code)) kill(supervisor, signal);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int run(std::span<char*> words) {
  if (!words.empty() && words[0] == std::string_view(task_option)) become_task(words.subspan(1));
  const Options options = parse_options(words);
  if (!options.answer.empty()) return std::fputs(options.answer.c_str(), stdout) < 0 ? 1 : 0;
  if (options.spawned) {
    // The parent is a rank, whose own processors are too few. Its parent has all those of the job.
    pid_t ancestor = 0;
    std::ifstream facts(fmt::format("/proc/{}/status", getppid()));
    for (std::string word; facts >> word && !(word == "PPid:" && facts >> ancestor);) continue;
    if (cpu_set_t all;
        std::getenv("PMI_RANK") != nullptr && sched_getaffinity(ancestor, sizeof all, &all) == 0)
      sched_setaffinity(0, sizeof all, &all);
  }
  if (has_several_nodes()) hand_over(options, words);
  // A closed standard descriptor would otherwise be reused for a rank's pipe.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  const sigset_t signals = block_signals();
  const pid_t parent = getpid();
  const pid_t supervisor = fork();
  if (supervisor < 0) refuse("cannot start the job: {}", errno_text(errno));
  if (supervisor > 0) return relay(supervisor, signals);
  prctl(PR_SET_PDEATHSIG, abandon_signal);
  return getppid() == parent ? run_job(options, signals) : 1;
}

}  // namespace
}  // namespace vb::mpiexec

int main(int argc, char** argv) {
  try {
    return vb::mpiexec::run({argv + 1, argv + argc});
  } catch (const vb::mpiexec::Failure& failure) {
    return vb::mpiexec::complain(failure.status, failure.message);
  } catch (const std::exception& error) {
    return vb::mpiexec::complain(1, error.what());
  }
}
