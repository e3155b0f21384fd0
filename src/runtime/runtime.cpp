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
#include "runtime/fault/agreements.hpp"
#include "runtime/fault/detector.hpp"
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
  Runtime();
  // These two are collective over the job.
  void open_netmods(bool threads);
  void exchange_addresses();

  Directory& directory = *new Directory;  // Outlives a failed start, so that the job can be aborted.
  NodeMap nodes;
  std::vector<Peer> neighbours;
  bool oversubscribed = false;
  std::optional<Netmods> netmods;
  std::vector<std::unique_ptr<Channel>> channels;
  pid_t process = getpid();
  std::atomic<bool> closed{false};  // The closing fence is behind this process.
  bool starts_in_background = false;
  bool left = false;  // The process is exiting, and the service thread has stopped.
};

Runtime* state = nullptr;
Launcher* launcher = nullptr;
std::mutex holders_mutex;
std::atomic<int> holders{0};
std::atomic<bool> has_channels{false};
// Once it is ready, the runtime is complete and its service thread runs, or it has the reason why not.
std::shared_future<void>& started = *new std::shared_future<void>;

[[gnu::noinline]] void await_start() { std::shared_future<void>(started).get(); }

Runtime::Runtime() {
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
  publish_detector(directory);
  netmods.emplace(directory);
}

void Runtime::open_netmods(bool threads) {
  nodes = directory.find_hosts();
  neighbours = nodes.ranks_on(nodes[launcher->rank], launcher->size);
  oversubscribed = oversubscribed_setting.get() || std::ssize(neighbours) > sysconf(_SC_NPROCESSORS_ONLN);
  if (oversubscribed) Backoff::free_spins = 0;
  if (!netmods->parts.empty()) nodes = nodes.split(netmods->parts, launcher->size);

  const auto wanted = static_cast<unsigned>(channels_wanted.get());
  const unsigned channel_total = 1 + (wanted != 0 ? wanted : threads ? 4 : 1);
  netmods->open({launcher->rank,
                 launcher->size,
                 neighbours,
                 channel_total,
                 {},
                 Channel::most_remote_job_peers,
                 wants_fault_tolerance()});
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

void drain_channels() {
  for (const auto& each : state->channels) {
    wait_until(*each, [&] {
      const Guard guard = each->guard();
      return each->drained();
    });
  }
}

// The closing fence is the launcher's barrier at the end of the job. No rank may exit while another still
// needs a reply or an acknowledgement from it. The launcher's fence blocks, so a second thread enters it
// while this one keeps polling.
void closing_fence() {
  if (state->closed || job_size() == 1) {
    state->closed = true;
    return;
  }
  // A launcher's fence would wait for the dead.
  if (tolerates_faults()) {
    agree_with_job();
    state->netmods->expect_departures();
    state->closed = true;
    return drain_channels();
  }
  // That launcher's fence would give up on a rank that comes five minutes after the first.
  if (under_slurms_pmix()) job_barrier();
  // From here on a failed send is no fault, so what has been sent so far must be known to have arrived.
  drain_channels();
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
  if (state == nullptr || getpid() != state->process) return;
  // Sessions may have ended before the start that they began. Any other unfinished start has failed.
  if (!has_channels && (holders != 0 || !state->starts_in_background)) return;
  if (std::exchange(state->left, true)) return;
  try {
    await_start();
  } catch (const std::exception& error) {
    warn("{}", error.what());
    return;
  }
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
  stop_detector();
  if (state->netmods->fallback) state->netmods->fallback->close();
  leave_remote_jobs();
  if (const int status = wait_for_spawned(); status != 0 && !tolerates_faults()) {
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

void start(bool threads, bool waits) {
  std::promise<void> refused;
  started = refused.get_future();
  try {
    hold_memory_reserve();
    memory::note_libraries_so_far();
    state = new Runtime;
    const bool in_background = state->starts_in_background = !waits && job_size() > 1;
    const auto join_job = std::make_shared<std::packaged_task<void()>>([threads, in_background] {
      state->open_netmods(threads);
      state->exchange_addresses();
      // The application may have loaded libraries meanwhile.
      if (!in_background) memory::pass_over_own_libraries();
      has_channels = true;
      start_service_thread(service_channel(), state->netmods->fabric.get(), launcher->death_descriptor());
      start_detector(state->directory, state->neighbours);
    });
    std::future<void> joined = join_job->get_future();
    in_background ? void(pthread_detach(start_thread("verbena-start", [join_job] { (*join_job)(); })))
                  : (*join_job)();
    started = std::move(joined);
  } catch (...) {
    refused.set_exception(std::current_exception());
  }
}

}  // namespace

void acquire(bool threads, bool waits) {
  std::unique_lock lock(holders_mutex);
  if (threads) threads_enabled = true;
  if (!started.valid()) start(threads, waits);
  lock.unlock();
  if (waits || state == nullptr || !state->starts_in_background) await_start();
  lock.lock();
  if (state->left) throw_setup_error("this process is exiting and has left its job; start MPI earlier");
  if (threads && has_channels) {
    for (const auto& each : state->channels) each->lock.remove_bias();
  }
  // Until then the launcher has not been told otherwise, and a fence may be holding it.
  if (state->closed) {
    const std::lock_guard launcher_lock(state->directory.mutex);
    launcher->set_in_use(true);
  }
  set_in_use_for_remote_jobs(true);
  ++holders;
}

void release(bool together) {
  const bool fences = together && !state->closed;
  if (fences) closing_fence();
  // The closing fence covers only the ranks of this job.
  if (last_holder() && has_channels && (!fences || meets_remote_jobs())) drain_channels();
  const std::lock_guard lock(holders_mutex);
  if (--holders > 0) return;
  set_in_use_for_remote_jobs(false);
  if (print_counters.get()) {
    for (const Counter* counter : Counter::all()) {
      if (counter->get() != 0) print_line(fmt::format("{} {}", counter->name, counter->get()));
    }
  }
  if (!state->closed) return;
  const std::lock_guard launcher_lock(state->directory.mutex);
  launcher->set_in_use(false);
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
  VB_ASSERT(!in_remote_job(peer));
  return state->netmods->use_local ? state->nodes[peer] : peer;
}
std::size_t ranks_on_host() { return has_channels ? state->neighbours.size() : 1; }
std::uint32_t rank_on_host() {
  return std::ranges::lower_bound(state->neighbours, self()) - state->neighbours.begin();
}
bool oversubscribed() { return state != nullptr && state->oversubscribed; }
unsigned channel_count() { return has_channels ? static_cast<unsigned>(state->channels.size()) - 1 : 0; }
Channel& channel(unsigned index) {
  if (!has_channels) [[unlikely]]
    await_start();
  return *state->channels[index];
}
netmod::Netmod& netmod_for(Peer peer) {
  if (in_remote_job(peer)) return netmod_for_remote_job(peer);
  return node_of(peer) == node_of(self()) ? *state->netmods->local : state->netmods->remote(peer);
}
std::string reason_for_route(Peer peer, const netmod::Netmod& chosen) {
  if (in_remote_job(peer)) return reason_for_remote_job(chosen);
  return node_of(peer) == node_of(self()) ? "it is on this node" : state->netmods->reason_for(chosen);
}
netmod::Netmod* rdma_netmod() { return state->netmods->rdma; }
Netmods& job_netmods() { return *state->netmods; }

}  // namespace vb::runtime
