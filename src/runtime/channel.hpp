// A channel is an independent lane of communication: its own lock, netmod contexts, VCs and tasks.
// Channel 0 belongs to the service thread; communicators use the others.
#pragma once

#include <atomic>
#include <coroutine>
#include <memory>
#include <vector>

#include "base/list.hpp"
#include "base/lock.hpp"
#include "base/object.hpp"
#include "runtime/virtual_connection.hpp"

namespace vb::runtime {

// A suspended coroutine that the channel will resume.
struct Waiter {
  std::coroutine_handle<> coroutine;
  bool (*may_resume)(Waiter&) = nullptr;  // Only for those that are polled.
  Hook<Waiter> hook;
};

// Inside a catch block: ends the job. An exception cannot leave a poll or a wait, because a message may be
// half handled, and operations in progress point into the caller's stack.
[[noreturn, gnu::cold]] void abort_for_exception() noexcept;

class alignas(cache_line) Channel : public netmod::Receiver {
 public:
  static constexpr unsigned service_index = 0;
  static constexpr std::uint32_t most_remote_job_peers = 1 << 20;  // Processes of other jobs.

  // `remote` may be null. `route` says which of the channel's netmods reaches a peer; without it, `local`
  // does.
  Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
          netmod::Netmod& (*route)(Peer) = nullptr);
  // Before the channel is used. It becomes the RDMA netmod, and so must reach every peer.
  void add(netmod::Netmod& remote);

  bool needs_lock() const { return threaded() || index == service_index; }
  Guard guard() { return Guard(lock, needs_lock()); }

  // The rest needs the guard.

  void add_for_remote_jobs(netmod::Netmod& netmod);
  // Over the best netmod for that peer.
  VirtualConnection& vc(Peer peer) {
    VirtualConnection* known = vcs_[peer];
    return known != nullptr ? *known : open_vc(peer);
  }
  VirtualConnection* known_vc(Peer peer) const { return vcs_[peer]; }
  // Over the RDMA netmod even to this node or this process, for NIC atomics. Null if there is none.
  netmod::Rdma* rdma(Peer peer);

  // One round of progress; true if anything happened. Not from a handler or a task.
  [[gnu::always_inline]] bool poll() noexcept {
    bool progressed = poll_netmods();
    if (has_work()) [[unlikely]]
      progressed |= run_work();
    return progressed;
  }
  // Whether something waits that no descriptor will announce.
  bool has_work() const { return !stalled_.empty() || !runnable_.empty() || !polled_.empty(); }
  // Whether a task will resume in the next poll.
  bool has_runnable() const { return !runnable_.empty(); }
  // Whether every send has left this process for good.
  bool drained();

  void resume_soon(Waiter& waiter) { runnable_.push_back(waiter); }
  void resume_when_ready(Waiter& waiter) { polled_.push_back(waiter); }

  // Arms the contexts and adds their descriptors to `descriptors`.
  void arm(std::vector<int>& descriptors);
  void disarm();

  const unsigned index;
  SpinLock lock;
  // Counts the polls of application threads, so that others can tell whether the channel is attended.
  std::atomic<std::uint32_t> visits{0};
  std::unique_ptr<Attachment> matching;  // The point-to-point layer's state.

 private:
  friend class VirtualConnection;
  struct Unmap {
    void operator()(VirtualConnection** table) const;
    std::size_t bytes;
  };
  static std::unique_ptr<VirtualConnection*[], Unmap> sparse_table(std::size_t entries);
  struct RemoteContext {
    netmod::Netmod* netmod;
    std::unique_ptr<netmod::Context> context;
  };
  netmod::Netmod& choose(Peer peer);
  VirtualConnection& open_vc(Peer peer);
  [[gnu::always_inline]] bool poll_netmods() noexcept {
    try {
      bool progressed = local_->poll();
      for (const RemoteContext& each : remote_) progressed |= each.context->poll();
      return progressed;
    } catch (...) {
      abort_for_exception();
    }
  }
  bool run_work() noexcept;

  std::unique_ptr<VirtualConnection*[], Unmap> vcs_;  // By peer. Pages that no peer reaches take no memory.
  std::unique_ptr<netmod::Context> local_;
  std::vector<RemoteContext> remote_;
  List<VirtualConnection> stalled_;
  List<Waiter> runnable_, polled_;
  netmod::Netmod& local_netmod_;
  netmod::Context* rdma_ = nullptr;
  const std::uint32_t peers_;
  netmod::Netmod& (*route_)(Peer);
  std::vector<std::unique_ptr<VirtualConnection>> opened_;
};

}  // namespace vb::runtime
