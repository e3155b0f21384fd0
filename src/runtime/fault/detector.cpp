#include "runtime/fault/detector.hpp"

#include <sys/eventfd.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <future>
#include <mutex>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "runtime/bootstrap/death_watch.hpp"
#include "runtime/bootstrap/directory.hpp"
#include "runtime/fault/links.hpp"
#include "runtime/runtime.hpp"

namespace vb::runtime {
namespace {

using Clock = Overlay::Clock;

ChoiceSetting fault_tolerance{
    Category::runtime,
    "fault_tolerance",
    {"off", "on", "ulfm"},
    "The job goes on when a process dies, and the calls that need it return errors. "
    "ulfm means the same as on. mpiexec --with-ft sets it."};
IntegerSetting fault_timeout{
    Category::runtime,
    "fault_timeout",
    30,
    {1, 1'000'000},
    "With fault tolerance, the seconds after which a process that has fallen silent is dead."};

constexpr const char* address_key = "detector";
// By then the overlay has reported any process that has ended, in good order or not.
constexpr std::chrono::seconds time_to_accuse{2};

// The time at which a process started is the twentieth word after its name.
std::uint64_t incarnation_of(std::uint64_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
  const std::vector<std::string> words = split(line.substr(line.rfind(')') + 1), ' ');
  struct stat pids {};
  stat("/proc/self/ns/pid", &pids);
  return words.size() < 20
             ? 0
             : std::hash<std::string>{}(fmt::format("{} {} {} {}", own_host(), pids.st_ino, pid, words[19]));
}

[[noreturn]] void die(std::string_view reason) {
  print_line(fmt::format("this process ends, because {}", reason));
  for (;;) raise(SIGKILL);
}

// Other threads only post jobs, so all the rest belongs to the detector's thread.
class Detector final : Overlay::Network {
 public:
  explicit Detector(Directory& directory) : directory_(directory) {}

  DetectorAddress address() const {
    const auto pid = static_cast<std::uint64_t>(getpid());
    return {links_.listener.place, links_.listener.secret, pid, incarnation_of(pid)};
  }

  // Returns whether every link has been answered.
  bool start(std::span<const Peer> neighbours) {
    links_.own = {job_id(), self()};
    overlay.emplace(static_cast<Network&>(*this), links_.own, job_size(),
                    std::vector(neighbours.begin(), neighbours.end()), timeout_);
    std::future<bool> result = connected_.emplace().get_future();
    thread_ = start_thread("verbena-detect", [this] { run(); });
    return result.get();
  }

  void post(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    eventfd_write(wake_.get(), 1);
  }

  void stop() {
    post([this] {
      overlay->say_goodbye();
      stopping_ = true;
    });
    if (thread_) pthread_join(*thread_, nullptr);
  }

  void meet(Peer peer, ProcessName name, const DetectorAddress& address) {
    remote_.try_emplace(name, peer, address);
    names_.try_emplace(peer, name);
    overlay->is_dead(name) ? void(record_failure(peer)) : overlay->meet(name);
  }

  void accuse_later(Peer peer, std::string reason) {
    suspects_.push_back({peer, std::move(reason), Clock::now() + time_to_accuse});
  }

  // Returns false if it is dead already, or has no detector.
  bool expel(Peer peer) {
    if (!is_live(peer)) return false;
    overlay->spread({Notice::expelled, name_of(peer)});
    return true;
  }

  void flush() { links_.flush(); }

  std::optional<Overlay> overlay;

 private:
  struct Suspect {
    Peer peer;
    std::string reason;
    Clock::time_point due;
  };

  void run() noexcept try {
    while (true) {
      std::unique_lock lock(mutex_);
      const auto jobs = std::exchange(jobs_, {});
      lock.unlock();
      for (const auto& job : jobs) job();
      if (stopping_) return links_.flush();
      Clock::time_point due = accuse();
      due = std::min(due, overlay->advance(Clock::now()));
      due = std::min(due, settle_failures().value_or(due));
      if (connected_ && (has_faults() || overlay->all_have_answered()))
        std::exchange(connected_, {})->set_value(!has_faults());
      links_.serve(*overlay, wake_.get(), due);
      eventfd_t count = 0;
      eventfd_read(wake_.get(), &count);
    }
  } catch (const std::exception& error) {
    die(fmt::format("its failure detector has failed: {}", error.what()));
  }

  // Two live processes that cannot talk cannot both stay. If that happens twice, the fault is likely to lie
  // here.
  Clock::time_point accuse() {
    for (; !suspects_.empty() && suspects_.front().due <= Clock::now(); suspects_.pop_front()) {
      const auto& [peer, reason, due] = suspects_.front();
      if (!is_live(peer) || past_closing_fence()) continue;
      if (std::exchange(has_accused_, true)) die(reason);
      warn("process {} is declared dead, because {}", peer, reason);
      expel(peer);
    }
    return suspects_.empty() ? Clock::time_point::max() : suspects_.front().due;
  }

  bool is_live(Peer peer) const {
    return (peer < job_size() || names_.contains(peer)) && !overlay->is_dead(name_of(peer));
  }
  ProcessName name_of(Peer peer) const {
    return peer < job_size() ? ProcessName{links_.own.job, peer} : names_.at(peer);
  }

  DetectorAddress address_of(ProcessName name) {
    if (name.job != links_.own.job) return remote_.at(name).second;
    try {
      return load<DetectorAddress>(directory_.look_up(address_key, name.rank).data());
    } catch (const std::runtime_error& error) {
      abort_job("rank {} has no failure detector ({}); give all ranks the same {}", name.rank, error.what(),
                fault_tolerance.variable());
    }
  }

  void dial(ProcessName name) override {
    const DetectorAddress address = address_of(name);
    links_.dial(name, address.place, address.secret);
  }
  void send(ProcessName to, const Notice& notice) override { links_.send(to, notice); }
  void hang_up(ProcessName name) override { links_.hang_up(name); }
  bool is_reachable(ProcessName name) override { return links_.is_acknowledged(name, timeout_ / 2); }
  std::uint32_t host_of(std::uint64_t rank) override { return directory_.hosts[rank]; }
  void leave(const char* reason) override {
    die(fmt::format("{}; check {} and VERBENA_TCP_INTERFACE", reason, fault_timeout.variable()));
  }

  void announce(const Notice& notice) override {
    const auto [job, number] = notice.about;
    const bool is_in_job = job == links_.own.job;
    if (notice.kind == Notice::revoked) {
      if ((is_in_job || job == 0) && record_revocation(number)) review_faults_soon();
      return;
    }
    if (!is_in_job && !remote_.contains(notice.about)) return;
    const Peer peer = is_in_job ? static_cast<Peer>(number) : remote_.at(notice.about).first;
    VB_LOG(connect, "process {} {}", peer, notice.kind == Notice::ended ? "has ended" : "was declared dead");
    // A neighbour that is only stopped could go on later, and store into shared memory.
    if (notice.kind != Notice::ended && (!is_in_job || host_of(number) == host_of(self()))) {
      const DetectorAddress address = address_of(notice.about);
      if (incarnation_of(address.pid) == address.incarnation) kill(static_cast<pid_t>(address.pid), SIGKILL);
    }
    record_failure(peer);
  }

  Directory& directory_;
  const Clock::duration timeout_ = std::chrono::seconds(fault_timeout.get());
  Links links_;
  const Descriptor wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::optional<pthread_t> thread_;
  std::mutex mutex_;  // Guards `jobs_`.
  std::vector<std::function<void()>> jobs_;
  std::optional<std::promise<bool>> connected_;
  std::map<ProcessName, std::pair<Peer, DetectorAddress>> remote_;
  std::map<Peer, ProcessName> names_;  // Of the same processes.
  std::deque<Suspect> suspects_;
  bool has_accused_ = false, stopping_ = false;
};

Detector* detector = nullptr;

}  // namespace

bool wants_fault_tolerance() { return fault_tolerance.index() != 0; }

void publish_detector(Directory& directory) {
  if (!wants_fault_tolerance()) return;
  // UCX reports each connection to the dead, by default among the program's own output.
  setenv("UCX_LOG_FILE", "stderr", 0);
  detector = new Detector(directory);
  faults_tolerated = true;
  const DetectorAddress address = detector->address();
  directory.put(address_key, {reinterpret_cast<const char*>(&address), sizeof address});
}

void start_detector(Directory& directory, std::span<const Peer> neighbours) {
  if (detector == nullptr) return;
  if (!detector->start(neighbours)) {
    throw_setup_error(
        "rank {} has died during the start, or cannot be reached over TCP; check VERBENA_TCP_INTERFACE",
        known_failures().peers[0]);
  }
  if (self() == 0 && directory.launcher->has_common_keys()) directory.mark(tolerance_flag);
  directory.fence();
  stop_death_watch();
}

void stop_detector() {
  if (tolerates_faults()) detector->stop();
}

DetectorAddress detector_address() { return tolerates_faults() ? detector->address() : DetectorAddress{}; }

void watch_remote_process(Peer peer, ProcessName name, const DetectorAddress& address) {
  if (address.pid != 0) detector->post([=] { detector->meet(peer, name, address); });
}

void suspect(Peer peer, std::string reason) {
  if (peer == self()) leave_as_failed(reason);
  if (record_failure(peer))
    detector->post([peer, kept = std::move(reason)] { detector->accuse_later(peer, kept); });
}

void expel(Peer peer) {
  if (peer == self()) leave_as_failed("the others have agreed that it has failed");
  record_failure(peer);
  detector->post([peer] { detector->expel(peer); });
}

void spread_revocation(std::uint64_t context, bool spans_jobs) {
  detector->post([=] { detector->overlay->spread({Notice::revoked, {spans_jobs ? 0 : job_id(), context}}); });
}

void leave_as_failed(const std::string& reason) {
  std::fflush(nullptr);
  detector->post([reason] {
    detector->flush();
    die(reason);
  });
  for (;;) pause();
}

}  // namespace vb::runtime
