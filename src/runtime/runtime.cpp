#include "runtime/runtime.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <future>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "runtime/directory.hpp"
#include "runtime/progress.hpp"
#include "runtime/service.hpp"
#include "runtime/stuck.hpp"

namespace vb::runtime {
namespace {

TextSetting netmods{"netmod", "shm,verbs,ucx", "a list of shm, verbs and ucx",
                    "The netmods that may be used. Without shm, every rank counts as a node of its own. This "
                    "release has no ucx netmod."};
TextSetting node_split{
    "node_split", "", "a list of labels, such as 0,0,1",
    "Cuts each node into parts that count as nodes, joined by verbs if there is a device. A "
    "node's ranks take the labels in turn."};
IntegerSetting channels_wanted{"channels",
                               0,
                               {0, max_channels - 1},
                               "Independent channels that communicators spread over. 0 means 4 with "
                               "MPI_THREAD_MULTIPLE or sessions, and otherwise 1."};
FlagSetting crowded{
    "oversubscribed", false,
    "Yield the core at once when waiting. mpiexec sets it when ranks outnumber cores, and it is "
    "implied when a node's ranks outnumber its processors."};
FlagSetting print_counters{"print_counters", false, "Print each rank's nonzero counters when it finalizes."};

// Made once and kept until the process ends: launchers cannot be initialised twice, and a session may start
// at any time.
struct Runtime {
  explicit Runtime(bool threads);
  void open_netmods(unsigned channel_total, bool verbs_required, bool verbs_useful, bool verbs_allowed);
  std::string address_of(Peer peer, std::string Card::*netmod);

  Directory& directory = *new Directory;  // Outlives a failed start, so that the job can be aborted.
  Card card;
  NodeMap nodes;
  bool use_shm = true;
  std::vector<Peer> neighbours;
  bool oversubscribed = false;
  std::unique_ptr<netmod::Netmod> shm, verbs;
  std::vector<std::unique_ptr<Channel>> channels;
  pid_t process = getpid();
  bool closed = false;  // The closing fence is behind this process.
};

Runtime* state = nullptr;
Launcher* launcher = nullptr;
std::mutex holders_mutex;
std::atomic<int> holders{0};

bool is_remote(Peer peer) { return node_of(peer) != node_of(self()); }

std::vector<std::string> allowed_netmods() {
  std::string listed = lower(netmods.get());
  std::ranges::replace(listed, ' ', ',');
  std::vector<std::string> names = split(listed);
  for (const std::string& name : names) {
    if (name != "shm" && name != "verbs" && name != "ucx") {
      refuse("VERBENA_NETMOD names \"{}\"; set it to {}", name, netmods.accepted_text());
    }
  }
  return names;
}

Runtime::Runtime(bool threads) {
  launcher = directory.launcher.get();
  reporter = {static_cast<int>(launcher->rank), [](int status) { launcher->abort(status); }};
  Setting::load_all();
  if (launcher->rank == 0) {
    for (const std::string& message : Setting::unknown_variables()) warn("{}", message);
  }
  const std::vector<std::string> allowed = allowed_netmods();
  const std::vector<std::string> parts = split(node_split.get());
  use_shm = std::ranges::count(allowed, "shm") > 0;
  card.layout = std::to_string(std::hash<std::string>{}(use_shm ? join(parts) : "apart"));
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  card.host = host.data();

  nodes = directory.find_hosts(card.host);
  for (Peer peer = 0; peer < launcher->size; ++peer) {
    if (nodes[peer] == nodes[launcher->rank]) neighbours.push_back(peer);
  }
  oversubscribed = crowded.get() || std::ssize(neighbours) > sysconf(_SC_NPROCESSORS_ONLN);
  if (oversubscribed) Patience::free_spins = 0;
  if (!parts.empty()) nodes = nodes.split(parts, launcher->size);

  const auto wanted = static_cast<unsigned>(channels_wanted.get());
  const unsigned channel_total = 1 + (wanted != 0 ? wanted : threads ? 4 : 1);
  const bool must = neighbours.size() < launcher->size || (!use_shm && launcher->size > 1);
  open_netmods(channel_total, must, must || !parts.empty(), std::ranges::count(allowed, "verbs") > 0);
  for (unsigned index = 0; index < channel_total; ++index) {
    channels.push_back(std::make_unique<Channel>(index, launcher->size, *shm, verbs.get(), is_remote));
  }
  card.shm = shm->address();
  if (verbs) card.verbs = verbs->address();
}

void Runtime::open_netmods(unsigned channel_total, bool verbs_required, bool verbs_useful,
                           bool verbs_allowed) {
  netmod::Job job{launcher->rank, launcher->size, neighbours, channel_total, {}};
  job.address_of = [this](Peer peer) { return address_of(peer, &Card::shm); };
  shm = netmod::open_shm(job);  // Even if it is not allowed, it carries what a rank sends to itself.
  std::string why_not = fmt::format("VERBENA_NETMOD is \"{}\"", netmods.get());
  job.address_of = [this](Peer peer) { return address_of(peer, &Card::verbs); };
  if (verbs_allowed) verbs = netmod::open_verbs(job, verbs_useful, why_not);
  if (verbs_required && !verbs) {
    refuse(
        "this job needs verbs to reach {}, but {}; provide an RDMA device and allow verbs, or run on one "
        "node and allow shm",
        use_shm ? "its other nodes" : "its other ranks", why_not);
  }
}

std::string Runtime::address_of(Peer peer, std::string Card::*netmod) {
  const Card theirs = peer == launcher->rank ? card : directory.look_up(peer);
  if (theirs.layout != card.layout) {
    fatal("rank {} has another VERBENA_NETMOD or VERBENA_NODE_SPLIT; give all ranks the same", peer);
  }
  if (netmod == &Card::shm && theirs.host != card.host) {
    fatal(
        "the launcher puts rank {} on this node, {}, but it runs on {}; check the launcher's process mapping",
        peer, card.host, theirs.host);
  }
  if ((theirs.*netmod).empty()) {
    fatal("rank {} on {} has no RDMA device open; check its VERBENA_NETMOD and VERBENA_DEVICE", peer,
          theirs.host);
  }
  return theirs.*netmod;
}

// No rank may leave while another still needs it to answer, or to acknowledge a packet. The launcher's fence
// blocks, so another thread sits in it while this one keeps answering.
void closing_fence() {
  if (std::exchange(state->closed, true) || job_size() == 1) return;
  // Some signals are awaited by nobody, and must not be left to find that their peer has gone.
  wait_until(service_channel(), [] {
    const Guard guard = service_channel().guard();
    return service_channel().drained();
  });
  auto fence = std::async(std::launch::async, [] {
    const std::lock_guard lock(state->directory.mutex);
    launcher->fence();
  });
  const ServiceUser also_the_service_channel;
  for (bool busy = false;
       fence.wait_for(std::chrono::microseconds(busy ? 0 : 500)) != std::future_status::ready;) {
    busy = poll_elsewhere(service_channel());
  }
  fence.get();
}

void leave_job() {
  // A child of fork is no rank. And a rank that leaves while it holds the runtime has failed: not saying
  // goodbye lets the launcher know.
  if (getpid() != state->process) return;
  try {
    if (holders == 0) {
      closing_fence();
      launcher->finalize();
    }
  } catch (const std::exception& error) {
    warn("{}", error.what());
  }
  stop_service_thread();
}

void start(bool threads) {
  static std::exception_ptr failure;
  if (failure) std::rethrow_exception(failure);
  if (state != nullptr) return;
  try {
    state = new Runtime(threads);
    catch_stuck_signal();
    start_service_thread(service_channel(), state->verbs.get());
    state->directory.publish(state->card);
    std::atexit(leave_job);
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
  const std::lock_guard launcher_lock(state->directory.mutex);
  launcher->set_in_use(true);
  ++holders;
}

void release(bool together) {
  if (together && !state->closed) {
    closing_fence();
  } else if (last_holder()) {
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
      if (counter->get() != 0) say(fmt::format("{} {}", counter->name, counter->get()));
    }
  }
  const std::lock_guard launcher_lock(state->directory.mutex);
  if (state->closed) launcher->set_in_use(false);
}

bool running() { return holders > 0; }
bool last_holder() { return holders == 1; }
Peer self() { return launcher->rank; }
std::uint32_t job_size() { return launcher->size; }
int app_number() { return launcher->app_number; }
std::uint32_t node_of(Peer peer) { return state->use_shm ? state->nodes[peer] : peer; }
bool oversubscribed() { return state != nullptr && state->oversubscribed; }
unsigned channel_count() { return state != nullptr ? static_cast<unsigned>(state->channels.size()) - 1 : 0; }
Channel& channel(unsigned index) { return *state->channels[index]; }
netmod::Netmod& netmod_for(Peer peer) {
  return state->verbs && is_remote(peer) ? *state->verbs : *state->shm;
}
netmod::Netmod* rdma_netmod() { return state->verbs.get(); }

}  // namespace vb::runtime
