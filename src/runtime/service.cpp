#include "runtime/service.hpp"

#include <pthread.h>
#include <sys/eventfd.h>

#include <csignal>

#include "base/counter.hpp"
#include "base/shared_memory.hpp"
#include "base/thread.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/progress.hpp"
#include "runtime/runtime.hpp"
#include "runtime/sleep.hpp"

namespace vb::runtime {
namespace {

using namespace std::chrono_literals;

Counter wakeups{Category::runtime, "service_wakeups", "Times that the service thread woke."};

Counter background_polls{Category::runtime, "service_background_polls",
                         "Times that the service thread tried to poll a channel of the application's."};

int wake_descriptor = -1;
pthread_t service_thread;
std::atomic<bool> all_locks_unbiased{false};
std::atomic<bool> stopping{false};
std::atomic<bool> served_by_application{false};

struct Service {
  int descriptor;
  std::function<void()> serve;
};
std::array<Service, 3> services;  // A fabric, TCP and the lifelines.
std::atomic<std::size_t> service_count{0};

// In a process that has several threads, the first call takes milliseconds. So a job on one node, which
// seldom needs it, does not call it at the start.
bool may_borrow_locks() {
  static const bool enabled = BiasedLock::enable_borrowing();
  return enabled || all_locks_unbiased;
}

// Polls the application's channels whose netmods ask for it, and those that are watched and that the
// application has left. Returns how soon it must be called again, unless a descriptor will say.
std::optional<std::chrono::nanoseconds> serve_application_channels() {
  static std::array<std::uint32_t, max_channels> last_visits{};
  // A poll that was cut short is repeated, though the request for it has been answered.
  static std::array<bool, max_channels> unfinished{};
  std::optional<std::chrono::nanoseconds> again;
  for (unsigned index = 1; index <= channel_count(); ++index) {
    Channel& each = channel(index);
    const std::uint32_t visits = each.visits.load(std::memory_order_relaxed);
    const bool attended = std::exchange(last_visits[index], visits) != visits, watched = each.is_watched();
    if (watched && attended) again = again.value_or(1ms);
    const bool resumes = std::exchange(unfinished[index], false);
    if (!each.wants_poll() && (attended || !(watched || resumes))) continue;
    if (!may_borrow_locks()) continue;
    background_polls.add();
    unfinished[index] = !each.poll_in_background(watched && !attended);
    if (unfinished[index] || each.wants_poll()) again = 200us;
  }
  return again;
}

void serve(Channel& channel, int launcher_death) noexcept try {
  is_service_thread = true;
  bool woken = false;
  auto last_progress = std::chrono::steady_clock::now();
  while (!stopping.load()) {
    std::vector<int> descriptors{wake_descriptor, SharedMemory::request_socket(), launcher_death};
    const std::span offered(services.data(), service_count.load());
    for (const Service& each : offered) descriptors.push_back(each.descriptor);
    // While an application thread polls the service channel, senders should not pay for waking this thread.
    // So it leaves the channel unarmed, and looks again shortly in case that thread has gone back to
    // computing.
    const bool stand_by = served_by_application.exchange(false) && !woken;
    std::optional<std::chrono::nanoseconds> limit;
    bool armed = false;
    if (stand_by) {
      limit = 1ms;
    } else {
      const Guard guard = channel.guard();
      channel.handle_ends();
      int rounds = 0;
      while (rounds < 64 && channel.poll()) ++rounds;
      armed = rounds < 64;
      if (armed) channel.arm(descriptors);
      const bool busy = !armed || channel.poll();
      const auto now = std::chrono::steady_clock::now();
      if (busy || rounds > 0 || woken) last_progress = now;
      if (busy) {
        limit = 0ms;
      } else if (channel.needs_polls()) {
        limit = std::min<std::chrono::nanoseconds>((now - last_progress) / 4, 1ms);
      }
    }
    if (const auto again = serve_application_channels()) limit = std::min(*again, limit.value_or(*again));
    woken = false;
    for (const int readable : sleep_on(descriptors, limit)) {
      eventfd_t count = 0;
      for (const Service& each : offered) {
        if (readable == each.descriptor) each.serve();
      }
      if (readable == SharedMemory::request_socket()) SharedMemory::answer_requests();
      if (readable == launcher_death) raise(SIGKILL);
      if (readable == wake_descriptor) woken = eventfd_read(wake_descriptor, &count) == 0;
    }
    wakeups.add();
    if (armed) {
      const Guard guard = channel.guard();
      channel.disarm();
    }
  }
} catch (...) {
  abort_for_exception();
}

}  // namespace

void start_service_thread(Channel& channel, netmod::Netmod* remote, int launcher_death) {
  wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (remote != nullptr) add_service(remote->service_descriptor(), [remote] { remote->serve(); });
  service_thread =
      start_thread(service_thread_name, [&channel, launcher_death] { serve(channel, launcher_death); });
}

void add_service(int descriptor, std::function<void()> serve) {
  if (!may_borrow_locks()) {
    for (unsigned index = 1; index <= channel_count(); ++index) channel(index).lock.remove_bias();
    all_locks_unbiased = true;
  }
  services.at(service_count) = {descriptor, std::move(serve)};
  ++service_count;
  wake_service_thread();
}

void stop_service_thread() {
  stopping.store(true);
  wake_service_thread();
  pthread_join(service_thread, nullptr);
}

void wake_service_thread() { eventfd_write(wake_descriptor, 1); }

bool poll_service_channel() {
  if (!try_poll(service_channel())) return false;
  served_by_application.store(true, std::memory_order_relaxed);
  return true;
}

}  // namespace vb::runtime
