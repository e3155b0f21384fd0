// On one node, mpiexec is two processes. The one that the user started only relays signals and the exit
// status, and lists the ranks for debuggers. Its child runs the job, and so is still there to clear up when
// the first is killed.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "base/error.hpp"
#include "base/parent.hpp"
#include "runtime/bootstrap/death_watch.hpp"
#include "tools/mpiexec/ending.hpp"
#include "tools/mpiexec/job.hpp"
#include "tools/mpiexec/layers.hpp"
#include "tools/mpiexec/process.hpp"
#include "tools/mpiexec/signal_step.hpp"
#include "tools/mpiexec/slurm.hpp"
#include "tools/mpiexec/srun.hpp"

namespace vb::mpiexec {
namespace {

int relay(pid_t supervisor, const sigset_t& signals, SignalStep& step, ProcessTable& table) {
  const Descriptor pending(signalfd(-1, &signals, SFD_NONBLOCK));
  std::set<int> from_slurm;
  const auto collect = [&] {
    step.collect(from_slurm);
    for (signalfd_siginfo info{}; read(pending.get(), &info, sizeof info) > 0;) {
      const int signal = static_cast<int>(info.ssi_signo);
      if (signal == SIGCHLD || from_keyboard(signal, info.ssi_code)) continue;
      if (is_slurm(static_cast<pid_t>(info.ssi_pid))) {
        from_slurm.insert(signal);
      } else {
        kill(supervisor, signal);
      }
    }
  };
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    std::array<pollfd, 3> sources{
        {{pending.get(), POLLIN}, {step.descriptor(), POLLIN}, {table.descriptor(), POLLIN}}};
    poll(sources.data(), sources.size(), -1);
    if (sources[2].revents != 0) table.publish();
    collect();
    if (from_slurm.empty()) continue;
    // One signal of Slurm's may also go to the step, the supervisor and the ranks, so let every copy arrive.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    collect();
    // The supervisor recognises these as Slurm's by their si_code.
    for (const int signal : std::exchange(from_slurm, {})) sigqueue(supervisor, signal, {});
  }
  step.finish();
  return exit_status(status);
}

bool needs_srun(const Options& options, const Allocation& allocation) {
  if (options.as_step) return true;
  // Another spawned job starts on its root's node, unless a hint names another.
  if (options.spawned) {
    const auto elsewhere = [here = Allocation::this_node()](const Host& host) {
      return !here.find(host.name);
    };
    return std::ranges::any_of(options.programs, [&](const Program& program) {
      return std::ranges::any_of(program.hosts, elsewhere);
    });
  }
  if (allocation.nodes.size() > 1) return true;
  // Ranks that Slurm already confines stay our children, and so keep our input, descriptors and affinity.
  if (allocation.nodes[0].name == text_in("SLURMD_NODENAME")) return false;
  // A container seldom has Slurm's commands, and on the allocation's only node the job can do without.
  return !allocation.find("localhost") || srun_is_in_path();
}

// In a task of srun, other hosts belong to its other tasks.
Allocation outside_slurm(const Options& options) {
  if (!text_in("SLURM_STEP_ID").empty() && !text_in("SLURM_JOB_NODELIST").empty())
    return Allocation::this_node();
  if (auto allocation = Allocation::from_node_file()) return std::move(*allocation);
  std::vector<Host> hosts;
  if (options.programs[0].hosts.empty()) hosts.push_back({"localhost"});
  for (const Program& program : options.programs)
    hosts.insert(hosts.end(), program.hosts.begin(), program.hosts.end());
  return Allocation::of(hosts);
}

int run(const std::vector<std::string>& words) {
  const std::string role = words.empty() ? "" : words[0];
  if (role == signal_step_option) return report_signals();
  if (role == task_option) become_rank(inherited_options());
  Options options;
  Plan plan;
  if (role == node_option) {
    plan = Plan::receive(options);
  } else {
    options = role == proxy_option ? inherited_options() : parse_options(words);
  }
  if (!options.answer.empty()) return std::fputs(options.answer.c_str(), stdout) < 0 ? 1 : 0;
  // A container seldom has Slurm's commands, and the new job then stays on this node.
  options.as_step = options.as_step && srun_is_in_path();
  if (options.spawned) {
    // The parent is a rank, whose own processors are too few. Its parent has all those of the job.
    if (cpu_set_t all;
        std::getenv("PMI_RANK") != nullptr && sched_getaffinity(parent_of(getppid()), sizeof all, &all) == 0)
      sched_setaffinity(0, sizeof all, &all);
  }
  // A closed standard descriptor would otherwise be reused for a rank's pipe.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  if (role != proxy_option && !plan.parent) choose_layers(options);
  // Only the first mpiexec enforces the time limit.
  const Clock::time_point limit = role == proxy_option || plan.parent ? never : time_limit(options.timeout);
  const std::optional<Allocation> allocation =
      plan.parent ? std::nullopt : Allocation::from_slurm(options.as_step);
  if (allocation && needs_srun(options, *allocation)) {
    refuse_debugger_for_srun();
    return run_srun(prepare_step(options, *allocation), limit);
  }
  if (!plan.parent) {
    const Allocation nodes = options.spawned ? Allocation::this_node()
                             : allocation    ? *allocation
                                             : outside_slurm(options);
    plan = Plan::of(map_ranks(options, nodes), nodes);
  }
  SignalStep step;
  if (allocation && allocation->caller == Caller::batch_script && !options.spawned && srun_is_in_path())
    step.start();
  const sigset_t signals = block_signals();
  ProcessTable table(options.size);
  const pid_t parent = getpid();
  const pid_t supervisor = fork();
  if (supervisor < 0) throw_setup_error("cannot start the job: {}", errno_text(errno));
  table.keep_end(supervisor == 0);
  if (supervisor > 0) {
    const int status = relay(supervisor, signals, step, table);
    // srun will say that "task 0" has failed, which must not overtake the line that names the rank.
    if (status != 0 && role == proxy_option) std::this_thread::sleep_for(runtime::slurm_output_delay);
    return status;
  }
  prctl(PR_SET_PDEATHSIG, abandon_signal);
  return getppid() == parent ? run_job(options, plan, table, signals, limit) : 1;
}

}  // namespace
}  // namespace vb::mpiexec

int main(int argc, char** argv) {
  int status = 0;
  try {
    return vb::mpiexec::run({argv + 1, argv + argc});
  } catch (const vb::mpiexec::Failure& failure) {
    status = vb::mpiexec::complain(failure.status, failure.message);
  } catch (const std::exception& error) {
    status = vb::mpiexec::complain(1, error.what());
  }
  // The exit of a task makes srun kill the step, and drop the output that it has not read by then.
  if (argc > 1 && argv[1] == std::string_view(vb::mpiexec::task_option))
    std::this_thread::sleep_for(vb::runtime::slurm_output_delay);
  return status;
}
