#include "tools/mpiexec/job.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/mpiexec/pmi_server.hpp"
#include "tools/mpiexec/process.hpp"

namespace vb::mpiexec {
namespace {

// How long ranks have to exit by themselves before they are killed.
constexpr std::chrono::seconds grace_after_failure{1};
constexpr std::chrono::seconds grace_after_signal{5};

Failure killed(int signal, std::string_view what) {
  return {128 + signal, fmt::format("{} by signal {} ({})", what, signal, strsignal(signal))};
}

Clock::time_point time_limit() {
  const char* given = std::getenv("MPIEXEC_TIMEOUT");
  if (given == nullptr || trim(given).empty()) return never;
  const std::int64_t seconds = parse_integer(given).value_or(-1);
  if (seconds < 0 || seconds > 1'000'000'000) {
    throw Failure{
        2, fmt::format("MPIEXEC_TIMEOUT is \"{}\"; set it to whole seconds, or 0 for no limit", trim(given))};
  }
  return seconds == 0 ? never : Clock::now() + std::chrono::seconds(seconds);
}

class Job {
 public:
  Job(int size, const sigset_t& signals)
      : size_(size), pmi_(size), signals_(signalfd(-1, &signals, SFD_CLOEXEC)) {}

  std::vector<Stream> start(const Options& options) {
    const Placement placement(options.size,
                              options.binding.value_or(options.spawned ? Binding::none : Binding::core));
    prepare_inheritance(options, placement);
    std::vector<Stream> streams;
    int rank = 0;
    for (int appnum = 0; appnum < std::ssize(options.programs); ++appnum) {
      const Program& program = options.programs[appnum];
      for (const int end = rank + program.ranks; rank < end; ++rank) {
        running_[start_rank(program, rank, placement, pmi_.connect(appnum), streams)] = rank;
      }
    }
    return streams;
  }

  // Returns when the ranks have exited or their time is up.
  std::optional<Failure> supervise(Clock::time_point time_limit) {
    std::vector<pollfd> sources(size_ + 1);
    while (!running_.empty() && Clock::now() < deadline_) {
      if (Clock::now() >= time_limit) {
        end_on(Failure{124, "the job ran out of the time that MPIEXEC_TIMEOUT gives it"});
        time_limit = never;
      }
      for (int rank = 0; rank < size_; ++rank) sources[rank] = {pmi_.socket(rank), POLLIN};
      sources.back() = {signals_.get(), POLLIN};
      poll(sources.data(), sources.size(), milliseconds_until(std::min(deadline_, time_limit)));
      for (int rank = 0; rank < size_; ++rank) {
        if (sources[rank].revents != 0) end_on(pmi_.serve(rank));
      }
      if (sources.back().revents != 0) take_signal();
    }
    if (!failure_ && !running_.empty()) return killed(stop_signal_, "the job was stopped");
    return failure_;
  }

 private:
  void signal_ranks(int signal) const {
    for (const auto& [pid, rank] : running_) kill(pid, signal);
  }

  // Only the first failure counts: the later ones follow from it.
  void end_on(const std::optional<Failure>& failure, bool interrupt = true) {
    if (!failure || failure_) return;
    failure_ = failure;
    if (stop_signal_ != 0) return;
    deadline_ = Clock::now() + grace_after_failure;
    if (interrupt) signal_ranks(SIGTERM);
  }

  void take_signal() {
    signalfd_siginfo info{};
    if (read(signals_.get(), &info, sizeof info) < 0) return;
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      reap();
    } else if (signal == abandon_signal) {
      kill_descendants();
      _exit(1);
    } else if (!from_keyboard(signal, info.ssi_code)) {
      signal_ranks(signal);
      if (signal == SIGUSR1 || signal == SIGUSR2) return;
      stop_signal_ = signal;
      deadline_ = std::min(deadline_, Clock::now() + grace_after_signal);
    }
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto entry = running_.extract(pid);
      if (!entry) continue;
      const int rank = entry.mapped();
      end_on(pmi_.serve(rank));  // Its last words may be an abort.
      if (WIFSIGNALED(status)) {
        end_on(killed(WTERMSIG(status), fmt::format("rank {} was killed", rank)));
      } else if (const int code = WEXITSTATUS(status); code != 0) {
        // After MPI_Finalize the others are about to exit too, and may still have results to write.
        end_on(Failure{code, fmt::format("rank {} exited with status {}", rank, code)},
               !pmi_.finalized(rank));
      } else {
        end_on(pmi_.depart(rank));
      }
    }
  }

  int size_;
  PmiServer pmi_;
  Descriptor signals_;
  std::map<pid_t, int> running_;  // The rank of each live process.
  std::optional<Failure> failure_;
  int stop_signal_ = 0;
  Clock::time_point deadline_ = never;
};

}  // namespace

int complain(int status, const std::string& message) {
  std::fputs(fmt::format("mpiexec: {}\n", message).c_str(), stderr);
  return status;
}

int run_job(const Options& options, const sigset_t& signals) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Job job(options.size, signals);
  std::future<int> output;
  std::optional<Failure> failure;
  try {
    const Clock::time_point limit = time_limit();
    // Output has its own thread, so that a slow reader delays neither signals nor the end of the job.
    output = std::async(std::launch::async, forward_output, job.start(options));
    failure = job.supervise(limit);
  } catch (const Failure& thrown) {
    failure = thrown;
  } catch (const std::exception& error) {
    failure = {1, error.what()};
  }
  kill_descendants();
  // Only output is left, and a signal may cut that short, unless it is the echo of one already handled.
  const timespec no_wait{};
  while (sigtimedwait(&signals, nullptr, &no_wait) > 0) {
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  if (const int error = output.valid() ? output.get() : 0; error != 0) {
    failure = {1, "cannot write the job's output: " + errno_text(error)};
  }
  return failure ? complain(failure->status, failure->message) : 0;
}

}  // namespace vb::mpiexec
