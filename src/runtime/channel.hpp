// A channel is what MPICH calls a VCI: an independent path of communication with its own lock, netmod
// contexts, VCs and tasks. Channel 0 belongs to the service thread; communicators use the others.
#pragma once

#include <atomic>
#include <coroutine>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/biased_lock.hpp"
#include "base/counter.hpp"
#include "base/list.hpp"
#include "base/object.hpp"
#include "base/sparse_table.hpp"
#include "runtime/failure.hpp"
#include "runtime/virtual_connection.hpp"

namespace vb::runtime {

// A suspended coroutine that the channel will resume.
struct Waiter {
  std::coroutine_handle<> coroutine;
  bool (*may_resume)(Waiter&) = nullptr;  // Set only for `resume_when_ready`.
  Hook<Waiter> hook;
  bool on_any_thread = false;
  bool is_woken = false;  // Whether whoever makes `may_resume` true also wakes this process.
};

class Task;

class alignas(cache_line) Channel : public netmod::Receiver {
 public:
  static constexpr unsigned service_index = 0;
  static constexpr std::uint32_t most_remote_job_peers = 1 << 20;

  // The state of the layer that keeps transfers on this channel. It is called with the lock held.
  struct Client : Attachment {
    // Ends the transfers that wait for a message on `vc`, which will bring no more.
    virtual void peer_failed(const VirtualConnection& vc) = 0;
    // Withdraws the transfers of that context id.
    virtual void cancel(std::uint64_t context, netmod::Status cause) = 0;
  };

  // `remote` may be null. `route` says which of the channel's netmods reaches a peer; without it, `local`
  // does.
  Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
          netmod::Netmod& (*route)(Peer) = nullptr);
  // Adds a netmod before the channel is first used. It becomes the RDMA netmod, and so must reach every peer.
  void add(netmod::Netmod& remote);

  [[gnu::always_inline]] Guard guard() { return lock.guard(); }
  // Peers from this number on belong to other jobs.
  std::uint32_t job_size() const { return peers_; }
  void assert_guarded() const { VB_ASSERT(lock.held_by_this_thread()); }
  // Whether a netmod needs a poll soon, even if the application is not waiting. From any thread.
  bool wants_poll() const;
  // For the service thread. A process of another job has ended, which `handle_ends` will see to.
  void note_end(Peer peer, bool has_died);
  // From any thread. The tables of fault/faults.hpp have changed, which `handle_ends` will see to.
  void note_faults() { has_new_faults_ = has_ends_ = true; }
  // For the service thread: runs handlers, completions, queued sends and the tasks that may run on any
  // thread. With `arm`, the next completion will ask for another poll. Returns false if it must be called
  // again, as when another thread holds the lock.
  bool poll_in_background(bool arm) noexcept;
  // For the service thread. Whether it should advance the channel once the application stops doing so.
  bool is_watched();
  // For any thread that has done something which another may be asleep for.
  void interrupt_sleep();

  // The rest needs the guard.

  // Opens a context that reaches other jobs. It costs the polls nothing until `start_polling`.
  void add_dormant(netmod::Netmod& netmod);
  void start_polling(netmod::Netmod& netmod, bool is_fabric);
  // Not from a handler or a task. Returns true if there were any.
  bool handle_ends();
  // Whether a failure has settled here, or a context id is cancelled.
  bool has_faults() const { return has_faults_; }
  const std::set<Peer>& settled_failures() const { return settled_; }
  // Whether that peer has ended or cannot be reached, whatever the failure policy has made of it.
  bool has_lost(Peer peer) const { return failed_.contains(peer); }
  // The channel is watched while a transfer that the application has left running needs polls. If `watch`
  // returns true, `unwatch` must follow when that has ended.
  bool watch();
  void unwatch() { watchers_.subtract(1); }
  // Returns the VC to that peer, and on first use opens it over the best netmod.
  VirtualConnection& vc(Peer peer) {
    VirtualConnection* known = known_vc(peer);
    return known != nullptr ? *known : open_vc(peer);
  }
  VirtualConnection* known_vc(Peer peer) const {
    assert_guarded();
    return vcs_[peer];
  }
  // Uses the RDMA netmod even for a peer on this node or for this process, as NIC atomics require. Null if
  // there is no such netmod.
  netmod::Rdma* rdma(Peer peer);

  // One round of progress; true if anything happened. Not from a handler or a task.
  [[gnu::always_inline]] bool poll() noexcept {
    bool progressed = poll_netmods();
    if (has_work()) [[unlikely]]
      progressed |= run_work();
    return progressed;
  }
  // The part of that which runs handlers and completions, but no task and no queued send.
  [[gnu::always_inline]] bool poll_netmods() noexcept {
    assert_guarded();
    bool progressed = local_->poll();
    for (const RemoteContext& each : remote_) progressed |= each.context->poll();
    return progressed;
  }
  // Whether a poll has more to do than to ask the netmods.
  bool has_work() const { return !stalled_.empty() || !runnable_.empty() || !polled_.empty(); }
  // Whether some of that will not make a descriptor readable, so that a sleep needs a timeout.
  bool needs_polls() const;
  // Whether all that this channel waits for will end a sleep, and none was interrupted since the last call.
  bool is_woken_for_all();
  // Whether a task will resume in the next poll.
  bool has_runnable() const { return !runnable_.empty(); }
  // Whether every send has left this process for good.
  bool drained();

  void resume_soon(Waiter& waiter) {
    assert_guarded();
    runnable_.push_back(waiter);
  }
  void resume_when_ready(Waiter& waiter) {
    assert_guarded();
    polled_.push_back(waiter);
  }

  // Cancels the waits of one context id, on this process alone and for good. Its transfers are withdrawn, and
  // the library's later ones end at once with the status `cause`; a transfer that has matched its partner
  // still runs to its end. An `Until` that names the context throws. Not from a handler or a task.
  void cancel(std::uint64_t context, netmod::Status cause = netmod::Status::cancelled);
  // The cause, or Status::ok if it is not cancelled.
  netmod::Status cancellation(std::uint64_t context) const {
    if (!has_faults_) [[likely]]
      return netmod::Status::ok;
    const auto found = cancelled_.find(context);
    return found != cancelled_.end() ? found->second : netmod::Status::ok;
  }
  bool is_cancelled(std::uint64_t context) const { return cancellation(context) != netmod::Status::ok; }
  // The error of a wait that has ended with a bad status.
  [[noreturn]] static void throw_for(netmod::Status status);

  // Arms the contexts and adds their descriptors to `descriptors`.
  void arm(std::vector<int>& descriptors);
  void disarm();
  bool is_armed() const { return armed_; }

  const unsigned index;
  BiasedLock lock;  // Below MPI_THREAD_MULTIPLE it is biased to the application, except on channel 0.
  // Counts the polls by application threads, so that other threads can tell whether anybody is polling the
  // channel.
  std::atomic<std::uint32_t> visits{0};
  std::uint32_t offered_sends = 0;  // Long sends to neighbours that are under way, for the protocol layer.
  std::unique_ptr<Client> client;

 private:
  friend class VirtualConnection;
  struct RemoteContext {
    netmod::Netmod* netmod;
    std::unique_ptr<netmod::Context> context;
  };
  struct FailedPeer {
    netmod::Failure failure;
    bool cleaning_up = false;  // A task will end its transfers in the next poll.
  };
  netmod::Netmod& choose(Peer peer);
  VirtualConnection& open_vc(Peer peer);
  netmod::Endpoint& endpoint_in(netmod::Context& context, Peer peer);
  bool drain_backlogs();
  bool resume_tasks(bool in_background);
  bool run_work() noexcept;
  void handle(const netmod::Failure& failure) noexcept;
  void close_endpoints(Peer peer);
  void apply_faults();
  // Applies the failure policy and schedules the clean-up. It is called again when a new transfer finds that
  // its peer has already failed.
  void revisit_failure(Peer peer);
  Task clean_up_after(FailedPeer& failed);

  bool has_faults_ = false;
  SparseTable<VirtualConnection> vcs_;  // By peer.
  std::unique_ptr<netmod::Context> local_;
  std::vector<RemoteContext> remote_;
  // A backlog is stalled from its first entry until a poll has found it empty, and is spare otherwise.
  List<Backlog> stalled_, spare_backlogs_;
  List<Waiter> runnable_, polled_;
  netmod::Netmod& local_netmod_;
  netmod::Context* rdma_ = nullptr;
  std::atomic<netmod::Context*> fabric_{nullptr};
  const std::uint32_t peers_;
  netmod::Netmod& (*route_)(Peer);
  std::deque<Backlog> backlogs_;
  std::deque<VirtualConnection::Shared> shared_;  // One for each netmod in use.
  std::deque<VirtualConnection> opened_;
  RelaxedCounter watchers_;
  std::atomic<bool> watched_{false};  // Unless it is set, the service thread must be woken to watch.
  std::atomic<bool> armed_{false}, interrupted_{false};
  std::map<Peer, FailedPeer> failed_;
  std::set<Peer> settled_;
  std::map<std::uint64_t, netmod::Status> cancelled_;
  std::vector<RemoteContext> dormant_;
  std::mutex ends_mutex_;
  std::vector<std::pair<Peer, bool>> ends_;  // The arguments of `note_end`.
  std::atomic<bool> has_ends_{false}, has_new_faults_{false};

 public:
  FailurePolicy failure_policy = end_job_if_peer_matters;
};

// Declared at namespace scope, it has `observe` called with the service channel's guard once no more will
// come from a peer on that channel. That may happen several times for one peer.
struct OnServiceFailure {
  using Observe = void(Channel& channel, Peer peer);
  explicit OnServiceFailure(Observe* observe) : observe(observe), next(std::exchange(first, this)) {}
  Observe* const observe;
  const OnServiceFailure* const next;
  static inline constinit const OnServiceFailure* first = nullptr;
};

}  // namespace vb::runtime
