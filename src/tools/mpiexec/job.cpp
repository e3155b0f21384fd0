#include "tools/mpiexec/job.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "tools/mpiexec/ending.hpp"
#include "tools/mpiexec/pmi_server.hpp"
#include "tools/mpiexec/process.hpp"
#include "tools/mpiexec/tree.hpp"

namespace vb::mpiexec {
namespace {

// How long the nodes below have, after their ranks' time, to send their last output.
constexpr std::chrono::seconds grace_for_links{3};

bool waits_for_reader() {
  std::array<pollfd, 2> outputs{{{STDOUT_FILENO, POLLOUT}, {STDERR_FILENO, POLLOUT}}};
  return poll(outputs.data(), outputs.size(), 0) < std::ssize(outputs);
}

class Job {
 public:
  Job(int size, Plan& plan, ProcessTable& table, const sigset_t& signals)
      : own_(plan.own),
        local_size_(static_cast<int>(own_.ranks.size())),
        pmi_(size, local_size_, plan.mapping),
        tree_(plan, pmi_, table),
        signals_(signalfd(-1, &signals, SFD_CLOEXEC)) {}

  // The nodes below come first, so that they get the environment as the user has left it.
  std::vector<Stream> start(const Options& options) {
    std::vector<Stream> streams;
    tree_.start(options, streams);
    if (local_size_ != 0) start_ranks(options, streams);
    tree_.close_ranks_input();
    Pipe notice;
    notice_ = std::move(notice.writer);
    streams.push_back({std::move(notice.reader), STDERR_FILENO});
    return streams;
  }

  // Returns the exit status, when the ranks have exited or their time is up.
  int supervise(Clock::time_point time_limit) {
    if (local_size_ != 0) tree_.report_processes(frame_of_processes(own_, running_));
    wait_for_end(time_limit);
    if (!running_.empty() || tree_.has_children()) end_on(stopped(stop_signal_));
    if (tree_.has_children()) {
      signal_ranks(SIGKILL);
      // A slow reader of the output gets all the time that it needs, unless the user asks again to stop.
      stop_signal_ = 0;
      const int keys = keys_;
      do {
        deadline_ = Clock::now() + grace_for_links;
        wait_for_end(never);
      } while (tree_.has_children() && waits_for_reader() && stop_signal_ == 0 && keys_ == keys);
    }
    return failure_ ? failure_->status : tree_.has_survivor ? 0 : first_death_;
  }

  Tree& tree() { return tree_; }
  // For the first mpiexec, which prints it.
  void send_up(Failure failure, bool interrupt) {
    if (failure.message.find(" (on ") == std::string::npos) failure.message += " (on " + own_.name + ")";
    tree_.tell_parent(frame_of(failure, interrupt));
  }
  void end_output() { notice_ = {}; }

 private:
  void start_ranks(const Options& options, std::vector<Stream>& streams) {
    const Placement placement(local_size_, options);
    prepare_inheritance(options, local_size_, tree_.descriptors(), placement);
    // No rank starts unless all can.
    std::vector<Placement::Cpus> shares;
    std::vector<int> appnums;
    for (const int rank : own_.ranks) {
      const int appnum = options.appnum_of(rank);
      if (appnums.empty() || appnums.back() != appnum) check_node(options.programs[appnum]);
      shares.push_back(placement.share_of(static_cast<int>(appnums.size())));
      appnums.push_back(appnum);
    }
    for (int i = 0; i < local_size_; ++i) {
      const PlacedRank placed{own_.ranks[i], i, local_size_, placement, shares[i], !tree_.is_root()};
      running_[start_rank(options, options.programs[appnums[i]], placed,
                          pmi_.connect(placed.rank, appnums[i]), streams)] = i;
    }
  }

  void wait_for_end(Clock::time_point time_limit) {
    std::vector<pollfd> sources;
    // The link may hold frames that were read together with the plan.
    hear_tree();
    while ((!running_.empty() || tree_.has_children() || awaits_spawned_job()) && Clock::now() < deadline_) {
      if (Clock::now() >= time_limit) time_limit = pass_time_limit();
      sources.clear();
      for (int i = 0; i < local_size_; ++i) sources.push_back({pmi_.socket(i), POLLIN});
      sources.push_back({signals_.get(), POLLIN});
      const Clock::time_point due = tree_.add_sources(sources);
      poll(sources.data(), sources.size(), milliseconds_until(std::min({deadline_, time_limit, due})));
      for (int i = 0; i < local_size_; ++i) {
        if (sources[i].revents != 0) end_on(pmi_.serve(i));
      }
      if (sources[local_size_].revents != 0) take_signal();
      hear_tree();
    }
  }

  // A job that a rank has spawned becomes our child if that rank dies, or ends without waiting for it.
  bool awaits_spawned_job() {
    if (failure_ || stop_signal_ != 0) return false;
    for (const pid_t child : own_children()) {
      std::string program, role;
      std::ifstream words(fmt::format("/proc/{}/cmdline", child));
      if (std::getline(words, program, '\0') && std::getline(words, role, '\0') &&
          role.starts_with("--as-spawned"))
        spawned_.insert(child);
    }
    return !spawned_.empty();
  }

  void note_death(const Failure& death) {
    if (first_death_ == 0) first_death_ = death.status;
    if (tree_.is_root()) return announce({death.status, death.message + "; the job goes on"});
    Frame frame = frame_of(death, false);
    frame.kind = Frame::death;
    tree_.tell_parent(frame);
  }

  // At the time limit it names the failure, and once the ranks have reported it ends them. It returns when it
  // is due again.
  Clock::time_point pass_time_limit() {
    if (std::exchange(awaits_reports_, !failure_)) end_ranks(true);
    if (!awaits_reports_) return never;
    announce(failure_.emplace(timed_out()));
    return Clock::now() + time_for_reports;
  }

  void hear_tree() {
    for (const Frame& frame : tree_.exchange()) {
      if (frame.kind == Frame::signal) {
        pass_on(frame.number(0), 0, 0);
      } else if (frame.kind == Frame::key) {
        take_key(frame.number(0));
      } else if (frame.kind == Frame::death) {
        note_death({frame.number(1), frame.fields.at(2)});
      } else if (frame.kind == Frame::failure) {
        // The rank's last words come by another way, and should be shown first.
        if (tree_.is_root() && !failure_) std::this_thread::sleep_for(std::chrono::milliseconds(100));
        end_on(Failure{frame.number(1), frame.fields.at(2)}, frame.number(0) != 0);
      } else if (!failure_) {
        failure_ = {1, ""};
        end_ranks(frame.number(0) != 0);
      }
    }
    if (tree_.is_orphaned()) abandon();
  }

  // The nodes below do the same when their links end.
  [[noreturn]] static void abandon() {
    kill_descendants();
    _exit(1);
  }

  void signal_ranks(int signal) const {
    for (const auto& [pid, index] : running_) kill(pid, signal);
  }

  // Prints the failure through the output thread, so that it follows what the ranks have written so far and
  // precedes what they write as they are ended. It waits at most 200 ms for a slow reader.
  void announce(const Failure& failure) const {
    const std::string line = complaint(failure.message);
    auto unread = static_cast<int>(write(notice_.get(), line.data(), line.size()));
    for (int turn = 0; turn < 200 && unread > 0; ++turn) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ioctl(notice_.get(), FIONREAD, &unread);
    }
  }

  // Only the first failure counts: the later ones follow from it.
  void end_on(const std::optional<Failure>& failure, bool interrupt = true) {
    if (!failure || failure_) return;
    failure_ = failure;
    tree_.is_root() ? announce(*failure) : send_up(*failure, interrupt);
    end_ranks(interrupt);
  }

  void end_ranks(bool interrupt) {
    tree_.tell_children({Frame::end, {interrupt ? "1" : "0"}});
    deadline_ =
        std::min(deadline_, Clock::now() + (stop_signal_ != 0 ? grace_after_signal : grace_after_failure));
    if (interrupt && stop_signal_ == 0) signal_ranks(SIGTERM);
  }

  // The ranks decide what a key means. But a login or a link may hang, so that no rank hears of it.
  void take_key(int signal) {
    tree_.tell_children({Frame::key, {std::to_string(signal)}});
    if (!tree_.is_root()) {
      for (const auto& [pid, index] : running_) kill(-pid, signal);
    }
    if (++keys_ > 1 ? tree_.has_children() : tree_.is_logging_in()) end_on(stopped(signal));
  }

  void take_signal() {
    signalfd_siginfo info{};
    if (read(signals_.get(), &info, sizeof info) < 0) return;
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      reap();
    } else if (signal == abandon_signal) {
      abandon();
    } else if (from_keyboard(signal, info.ssi_code)) {
      take_key(signal);
    } else {
      pass_on(signal, static_cast<pid_t>(info.ssi_pid), info.ssi_code);
    }
  }

  // Depending on how it tracks processes, Slurm signals either only its task, which is our parent, or every
  // process of the step. The ranks must get the signal once in both cases.
  void pass_on(int signal, pid_t sender, int code) {
    const bool direct = is_slurm(sender), relayed = sender == getppid() && code == SI_QUEUE;
    if (direct) {
      delivered_by_slurm_.insert(signal);
    } else if (!relayed || delivered_by_slurm_.erase(signal) == 0) {
      signal_ranks(signal);
    }
    tree_.tell_children({Frame::signal, {std::to_string(signal)}});
    if (!asks_to_stop(signal)) return;
    stop_signal_ = signal;
    // Slurm's signal may be a warning that comes minutes ahead, and Slurm itself kills the job when it is
    // time.
    if (!direct && !relayed) deadline_ = std::min(deadline_, Clock::now() + grace_after_signal);
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto entry = running_.extract(pid);
      if (!entry) {
        tree_.has_survivor |= spawned_.erase(pid) != 0 && status == 0;
        tree_.note_exit(pid);
        continue;
      }
      const int index = entry.mapped(), rank = own_.ranks[index];
      end_on(pmi_.serve(index));  // It may have sent an abort just before it exited.
      const bool is_orderly = WIFEXITED(status) && pmi_.finalized(index);
      tree_.has_survivor |= is_orderly;
      if (!is_orderly && pmi_.tolerates_deaths() && !failure_ && stop_signal_ == 0 && keys_ == 0) {
        note_death(WIFSIGNALED(status)
                       ? killed(WTERMSIG(status), fmt::format("rank {} was killed", rank))
                       : Failure{std::max(WEXITSTATUS(status), 1),
                                 fmt::format("rank {} exited without calling MPI_Finalize", rank)});
        end_on(pmi_.note_absent(rank));
      } else if (WIFSIGNALED(status) && WTERMSIG(status) == stop_signal_) {
        end_on(stopped(stop_signal_));
      } else if (WIFSIGNALED(status)) {
        end_on(killed(WTERMSIG(status), fmt::format("rank {} was killed", rank)));
      } else if (const int code = WEXITSTATUS(status); code != 0) {
        // After MPI_Finalize the others are about to exit too, and may still have results to write.
        end_on(Failure{code, fmt::format("rank {} exited with status {}", rank, code)},
               !pmi_.finalized(index));
      } else {
        end_on(pmi_.depart(index));
      }
    }
  }

  const NodeRanks& own_;
  const int local_size_;
  PmiServer pmi_;
  Tree tree_;
  Descriptor signals_;
  Descriptor notice_;             // To the thread that forwards output.
  std::map<pid_t, int> running_;  // The index on this node of each live rank.
  std::set<pid_t> spawned_;       // The launchers of the spawned jobs that have become our children.
  std::optional<Failure> failure_;
  int stop_signal_ = 0, keys_ = 0;
  int first_death_ = 0;  // Its exit status.
  bool awaits_reports_ = false;
  std::set<int> delivered_by_slurm_;  // Signals that the ranks have had, and our parent has yet to relay.
  Clock::time_point deadline_ = never;
};

// Below the root, the end of the standard output tells the main thread that nothing more will come.
int forward_all(std::vector<Stream> streams, bool closes_output) {
  const int error = forward_output(std::move(streams));
  if (closes_output) close(STDOUT_FILENO);
  return error;
}

}  // namespace

int run_job(const Options& options, Plan& plan, ProcessTable& table, const sigset_t& signals,
            Clock::time_point time_limit) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  Job job(options.size, plan, table, signals);
  Tree& tree = job.tree();
  std::future<int> output;
  int status = 0;
  std::optional<Failure> failure;
  try {
    // Output has its own thread, so that a slow reader delays neither signals nor the end of the job.
    output = std::async(std::launch::async, forward_all, job.start(options), !tree.is_root());
    status = job.supervise(time_limit);
  } catch (const Failure& thrown) {
    failure = thrown;
  } catch (const std::exception& error) {
    failure = {1, error.what()};
  }
  kill_descendants();
  job.end_output();
  tree.drop_children();
  if (!tree.is_root()) {
    if (failure) job.send_up(*failure, true);
    if (output.valid()) tree.send_remaining_output();
    tree.say_done();
    return 0;
  }
  // Only output is left, and a new signal may cut that short. Signals that are still pending repeat those
  // already handled, and are discarded.
  const timespec no_wait{};
  while (sigtimedwait(&signals, nullptr, &no_wait) > 0) {
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  if (const int error = output.valid() ? output.get() : 0; error != 0) {
    failure = {1, "cannot write the job's output: " + errno_text(error)};
  }
  return failure ? complain(failure->status, failure->message) : status;
}

}  // namespace vb::mpiexec
