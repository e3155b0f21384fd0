#include "tools/mpiexec/signal_step.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>

#include "tools/mpiexec/ending.hpp"
#include "tools/mpiexec/process.hpp"
#include "tools/mpiexec/slurm.hpp"
#include "tools/mpiexec/srun.hpp"

namespace vb::mpiexec {

void SignalStep::start() {
  Pipe input;
  Pipe reports;
  srun_ = fork_for_slurm(true);
  if (srun_ == 0) {
    dup2(input.reader.get(), STDIN_FILENO);
    dup2(reports.writer.get(), STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    become(prepare_signal_step());
  }
  reports.writer = {};
  input_ = std::move(input.writer);
  reports_ = std::move(reports.reader);
  constexpr int timeout_ms = 20'000;
  pollfd source{reports_.get(), POLLIN};
  char ready = 1;
  running_ = poll(&source, 1, timeout_ms) > 0 && read(reports_.get(), &ready, 1) > 0 && ready == 0;
  if (running_) return;
  finish();
  complain(0, "srun has started no step, so sbatch --signal will not reach the ranks; try --signal=B:SIGNAL");
}

void SignalStep::finish() {
  if (srun_ == 0) return;
  // A step that ends by itself is recorded as completed.
  if (!running_) kill(srun_, SIGKILL);
  input_ = {};
  waitpid(std::exchange(srun_, 0), nullptr, 0);
  reports_ = {};
}

void SignalStep::collect(std::set<int>& signals) {
  for (pollfd source{reports_.get(), POLLIN}; reports_ && poll(&source, 1, 0) > 0;) {
    if (unsigned char signal = 0; read(reports_.get(), &signal, 1) > 0) {
      signals.insert(signal);
    } else {
      reports_ = {};
    }
  }
}

int report_signals() {
  const sigset_t signals = block_signals();
  const Descriptor pending(signalfd(-1, &signals, 0));
  signalfd_siginfo info{};
  while (std::putchar(static_cast<int>(info.ssi_signo)) != EOF && std::fflush(stdout) == 0) {
    std::array<pollfd, 2> sources{{{pending.get(), POLLIN}, {STDIN_FILENO, POLLIN}}};
    TEMP_FAILURE_RETRY(poll(sources.data(), sources.size(), -1));
    if (sources[1].revents != 0 || read(pending.get(), &info, sizeof info) < 0) break;
  }
  return 0;
}

}  // namespace vb::mpiexec
