// On one node, mpiexec is two processes. The one that the user started only relays signals and the exit
// status. Its child runs the job, and so is still there to clear up when the first is killed.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "tools/mpiexec/ending.hpp"
#include "tools/mpiexec/job.hpp"
#include "tools/mpiexec/slurm.hpp"
#include "tools/mpiexec/srun.hpp"

namespace vb::mpiexec {
namespace {

int relay(pid_t supervisor, const sigset_t& signals) {
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&signals, &info);
    if (signal < 0 || signal == SIGCHLD || from_keyboard(signal, info.si_code)) continue;
    if (is_slurm(info.si_pid)) {
      // If Slurm signals the whole step, the supervisor must learn of that first. It tells the two kinds of
      // relayed signal apart by their si_code.
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      sigqueue(supervisor, signal, {});
    } else {
      kill(supervisor, signal);
    }
  }
  return exit_status(status);
}

bool needs_srun(const Options& options, const Allocation& allocation) {
  // A spawned job starts on its root's node, unless a hint names another.
  if (options.spawned) {
    const auto elsewhere = [here = Allocation::this_node()](const Host& host) {
      return !here.find(host.name);
    };
    return std::ranges::any_of(options.programs, [&](const Program& program) {
      return std::ranges::any_of(program.hosts, elsewhere);
    });
  }
  // A container seldom has Slurm's commands, and on the allocation's only node the job can do without.
  return allocation.nodes.size() > 1 || !allocation.find("localhost") || srun_is_in_path();
}

int run(const std::vector<std::string>& words) {
  const std::string role = words.empty() ? "" : words[0];
  if (role == task_option) become_rank(inherited_options());
  Options options = role == proxy_option ? inherited_options() : parse_options(words);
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
  // A closed standard descriptor would otherwise be reused for a rank's pipe.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  // The mpiexec that has started a proxy keeps the time.
  const Clock::time_point limit = role == proxy_option ? never : time_limit();
  const std::optional<Allocation> allocation = Allocation::from_slurm();
  if (allocation && needs_srun(options, *allocation))
    return run_srun(prepare_step(options, *allocation), limit);
  map_ranks(options, allocation && !options.spawned ? *allocation : Allocation::this_node());
  const sigset_t signals = block_signals();
  const pid_t parent = getpid();
  const pid_t supervisor = fork();
  if (supervisor < 0) refuse("cannot start the job: {}", errno_text(errno));
  if (supervisor > 0) return relay(supervisor, signals);
  prctl(PR_SET_PDEATHSIG, abandon_signal);
  return getppid() == parent ? run_job(options, signals, limit) : 1;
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
