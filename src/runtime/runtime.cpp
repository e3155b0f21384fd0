#include "runtime/runtime.hpp"

#include <unistd.h>

#include <algorithm>
#include <future>

#include "base/counter.hpp"
#include "base/crash.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/memory_reserve.hpp"
#include "base/setting.hpp"
#include "base/thread.hpp"
#include "memory/drivers.hpp"
#include "runtime/barrier.hpp"
#include "runtime/netmods.hpp"
#include "runtime/progress.hpp"
#include "runtime/remote_jobs.hpp"
#include "runtime/service.hpp"
#include "runtime/stuck.hpp"

namespace vb::runtime {
namespace {

IntegerSetting channels_wanted{Category::runtime,
                               "channels",
                               0,
                               {0, max_channels - 1},
                               "Independent channels that communicators spread over. 0 means 4 with "
                               "MPI_THREAD_MULTIPLE or sessions, and otherwise 1."};
FlagSetting oversubscribed_setting{
    Category::runtime, "oversubscribed", false,
    "Yield the core at once when waiting. mpiexec sets it when ranks outnumber cores, and it is "
    "implied when a node's ranks outnumber its processors."};
FlagSetting print_counters{Category::runtime, "print_counters", false,
                           "Print each rank's nonzero counters when it finalizes."};
FlagSetting print_netmods{Category::runtime, "print_netmods", false,
                          "Print which netmods and devices each rank uses, and why, when it starts."};

// Made once and kept until the process ends: launchers cannot be initialised twice, and a session may start
// at any time.
struct Runtime {
  explicit Runtime(bool threads);
  void exchange_addresses();

  Directory& directory = *new Directory;  // Outlives a failed start, so that the job can be aborted.
  NodeMap nodes;
  std::vector<Peer> neighbours;
  bool oversubscribed = false;
  std::optional<Netmods> netmods;
  std::vector<std::unique_ptr<Channel>> channels;
  pid_t process = getpid();
  std::atomic<bool> closed{false};  // The closing fence is behind this process.
  bool left = false;                // The process is exiting, and the service thread has stopped.
};

Runtime* state = nullptr;
Launcher* launcher = nullptr;
std::mutex holders_mutex;
std::atomic<int> holders{0};
bool started = false;  // The runtime is complete, and its service thread runs.

Runtime::Runtime(bool threads) {
  launcher = directory.launcher.get();
  reporter = {static_cast<int>(launcher->rank), [](int status) { launcher->abort(status); }};
  Setting::load_all();
  catch_crashes();
  catch_stuck_signal();
  const BlockingWait in_launcher("the other ranks to start MPI");
  if (launcher->rank == 0) {
    for (const std::string& message : Setting::unknown_variables()) warn("{}", message);
  }
  memory::watch_for_drivers();
  netmods.emplace(directory);

  nodes = directory.find_hosts();
  neighbours = nodes.ranks_on(nodes[launcher->rank], launcher->size);
  oversubscribed = oversubscribed_setting.get() || std::ssize(neighbours) > sysconf(_SC_NPROCESSORS_ONLN);
  if (oversubscribed) Backoff::free_spins = 0;
  if (!netmods->parts.empty()) nodes = nodes.split(netmods->parts, launcher->size);

  const auto wanted = static_cast<unsigned>(channels_wanted.get());
  const unsigned channel_total = 1 + (wanted != 0 ? wanted : threads ? 4 : 1);
  netmods->open({launcher->rank, launcher->size, neighbours, channel_total, {}});
  for (unsigned index = 0; index < channel_total; ++index) {
    channels.push_back(
        std::make_unique<Channel>(index, launcher->size, *netmods->local, netmods->fabric.get(), netmod_for));
  }
}

void Runtime::exchange_addresses() {
  const BlockingWait in_launcher("the other ranks to start MPI");
  netmods->publish(nodes);
  if (netmods->fallback) {
    for (const auto& each : channels) each->add(*netmods->fallback);
    netmods->publish_fallback();
  }
  const auto explanation = [this] {
    return netmods->explain(std::ranges::count(neighbours, node_of(self()), node_of));
  };
  VB_LOG(device, "{}", explanation());
  if (print_netmods.get()) print_line(explanation());
}

// The closing fence is the launcher's barrier at the end of the job. No rank may exit while another still
// needs a reply or an acknowledgement from it. The launcher's fence blocks, so a second thread enters it
// while this one keeps polling.
void closing_fence() {
  if (state->closed || job_size() == 1) {
    state->closed = true;
    return;
  }
  // That launcher's fence would give up on a rank that comes five minutes after the first.
  if (under_slurms_pmix()) job_barrier();
  // From here on a failed send is no fault, so what has been sent so far must be known to have arrived.
  for (const auto& each : state->channels) {
    wait_until(*each, [&] {
      const Guard guard = each->guard();
      return each->drained();
    });
  }
  state->netmods->expect_departures();
  std::packaged_task<void()> enter_fence([] { state->directory.fence(); });
  std::future<void> fence = enter_fence.get_future();
  const pthread_t thread = start_thread("verbena-fence", std::ref(enter_fence));
  const ServiceUser also_the_service_channel;
  const auto since = std::chrono::steady_clock::now();
  for (bool busy = false;
       fence.wait_for(std::chrono::microseconds(busy ? 0 : 500)) != std::future_status::ready;) {
    busy = poll_elsewhere(service_channel());
    report_if_stuck(since, std::chrono::steady_clock::now());
  }
  pthread_join(thread, nullptr);
  state->closed = true;
  fence.get();
}

void leave_job() {
  // A child of fork is not a rank. A rank that exits while MPI is initialized has failed, and skips the
  // launcher's finalize so that the launcher notices.
  if (!started || getpid() != state->process || std::exchange(state->left, true)) return;
  try {
    if (holders == 0) {
      closing_fence();
      launcher->finalize();
    }
  } catch (const std::exception& error) {
    warn("{}", error.what());
  }
  stop_service_thread();
  if (holders != 0) return;
  if (state->netmods->fallback) state->netmods->fallback->close();
  if (meets_remote_jobs()) netmod_for_remote_jobs().close();
  if (const int status = wait_for_spawned()) {
    print_line("a job that this rank has spawned has failed");
    std::fflush(nullptr);
    _exit(status);
  }
}

// The application's exit handlers and destructors may call MPI, so the process leaves the job after them. If
// the library is linked, its own destructor does that. If it was loaded by dlopen, the exit handler
// registered at the load runs sooner, and so before the destructors of a UCX that was loaded earlier. That
// handler does nothing while MPI is in use, since an older handler may still finalize.
[[gnu::destructor]] void leave_job_at_unload() { leave_job(); }
void leave_job_if_finalized(int /*status*/, void* /*unused*/) {
  if (holders == 0) leave_job();
}
[[maybe_unused]] const int exit_handler = on_exit(leave_job_if_finalized, nullptr);

void start(bool threads) {
  static auto& failure = *new std::exception_ptr;
  if (failure) std::rethrow_exception(failure);
  if (started && state->left)
    throw_setup_error("this process is exiting and has left its job; start MPI earlier");
  if (started) return;
  try {
    hold_memory_reserve();
    memory::note_libraries_so_far();
    state = new Runtime(threads);
    state->exchange_addresses();
    memory::pass_over_own_libraries();
    start_service_thread(service_channel(), state->netmods->fabric.get());
    started = true;
  } catch (...) {
    failure = std::current_exception();
    throw;
  }
}

}  // namespace

void acquire(bool threads) {
  const std::lock_guard lock(holders_mutex);
  if (threads) threads_enabled = true;
  start(threads);
  if (threads) {
    for (const auto& each : state->channels) each->lock.remove_bias();
  }
  const std::lock_guard launcher_lock(state->directory.mutex);
  launcher->set_in_use(true);
  ++holders;
}

void release(bool together) {
  const bool fences = together && !state->closed;
  if (fences) closing_fence();
  // The closing fence covers only the ranks of this job.
  if (last_holder() && (!fences || meets_remote_jobs())) {
    for (const auto& each : state->channels) {
      wait_until(*each, [&] {
        const Guard guard = each->guard();
        return each->drained();
      });
    }
  }
  const std::lock_guard lock(holders_mutex);
  if (--holders > 0) return;
  if (print_counters.get()) {
    for (const Counter* counter : Counter::all()) {
      if (counter->get() != 0) print_line(fmt::format("{} {}", counter->name, counter->get()));
    }
  }
  const std::lock_guard launcher_lock(state->directory.mutex);
  if (state->closed) launcher->set_in_use(false);
}

bool running() { return holders > 0; }
bool last_holder() { return holders == 1; }
bool past_closing_fence() { return state->closed; }
Peer self() { return launcher->rank; }
std::uint32_t job_size() { return launcher->size; }
int app_number() { return launcher->app_number; }
std::uint64_t job_id() { return state->netmods->job_id(); }
std::uint32_t job_megabits() { return state != nullptr ? state->netmods->job_megabits : 0; }
bool job_has_gpus() { return state != nullptr && state->netmods->job_has_gpus; }
void with_launcher(const std::function<void(Launcher&)>& use) {
  const std::lock_guard lock(state->directory.mutex);
  use(*launcher);
}
std::uint32_t node_of(Peer peer) {
  if (in_remote_job(peer)) return node_of_remote_job_peer(peer);
  return state->netmods->use_local ? state->nodes[peer] : peer;
}
std::size_t ranks_on_host() { return state->neighbours.size(); }
std::uint32_t rank_on_host() {
  return std::ranges::lower_bound(state->neighbours, self()) - state->neighbours.begin();
}
bool oversubscribed() { return state != nullptr && state->oversubscribed; }
unsigned channel_count() { return state != nullptr ? static_cast<unsigned>(state->channels.size()) - 1 : 0; }
Channel& channel(unsigned index) { return *state->channels[index]; }
netmod::Netmod& netmod_for(Peer peer) {
  if (in_remote_job(peer)) return netmod_for_remote_jobs();
  return node_of(peer) == node_of(self()) ? *state->netmods->local : state->netmods->remote(peer);
}
std::string reason_for_route(Peer peer, const netmod::Netmod& chosen) {
  if (in_remote_job(peer)) return "it belongs to another job";
  return node_of(peer) == node_of(self()) ? "it is on this node" : state->netmods->reason_for(chosen);
}
netmod::Netmod* rdma_netmod() {
  return (state->netmods->fallback ? state->netmods->fallback : state->netmods->fabric).get();
}

}  // namespace vb::runtime
