// A channel is an independent lane of communication: its own lock, netmod contexts, links and tasks.
// Channel 0 belongs to the service thread; communicators use the others.
#pragma once

#include <atomic>
#include <coroutine>
#include <memory>
#include <vector>

#include "base/list.hpp"
#include "base/lock.hpp"
#include "base/object.hpp"
#include "runtime/link.hpp"

namespace vb::runtime {

// A suspended coroutine that the channel will resume.
struct Sleeper {
  std::coroutine_handle<> coroutine;
  bool (*may_resume)(Sleeper&) = nullptr;  // Only for those that are polled.
  Hook<Sleeper> hook;
};

// Inside a catch block: ends the job. An exception cannot leave a poll or a wait, because a message may be
// half handled, and operations in progress point into the caller's stack.
[[noreturn, gnu::cold]] void abort_for_exception() noexcept;

class alignas(cache_line) Channel : public netmod::Receiver {
 public:
  static constexpr unsigned service_index = 0;
  static constexpr std::uint32_t most_strangers = 1 << 20;  // Processes of other jobs.

  // `remote` may be null. `route` says which of the channel's netmods reaches a peer; without it, `local`
  // does.
  Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
          netmod::Netmod& (*route)(Peer) = nullptr);
  // Before the channel is used. It becomes the RDMA netmod, and so must reach every peer.
  void add(netmod::Netmod& remote);

  bool needs_lock() const { return threaded() || index == service_index; }
  Guard guard() { return Guard(lock, needs_lock()); }

  // The rest needs the guard.

  void add_for_strangers(netmod::Netmod& netmod);
  // Over the best netmod for that peer.
  Link& link(Peer peer) {
    Link* known = links_[peer];
    return known != nullptr ? *known : open_link(peer);
  }
  Link* known_link(Peer peer) const { return links_[peer]; }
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

  void resume_soon(Sleeper& sleeper) { runnable_.push_back(sleeper); }
  void resume_when_ready(Sleeper& sleeper) { polled_.push_back(sleeper); }

  // Arms the contexts and adds their descriptors to `descriptors`.
  void arm(std::vector<int>& descriptors);
  void disarm();

  const unsigned index;
  SpinLock lock;
  // Counts the polls of application threads, so that others can tell whether the channel is attended.
  std::atomic<std::uint32_t> visits{0};
  std::unique_ptr<Attachment> matching;  // The point-to-point layer's state.

 private:
  friend class Link;
  struct Unmap {
    void operator()(Link** table) const;
    std::size_t bytes;
  };
  static std::unique_ptr<Link*[], Unmap> sparse_table(std::size_t entries);
  struct Further {
    netmod::Netmod* netmod;
    std::unique_ptr<netmod::Context> context;
  };
  netmod::Netmod& choose(Peer peer);
  Link& open_link(Peer peer);
  [[gnu::always_inline]] bool poll_netmods() noexcept {
    try {
      bool progressed = local_->poll();
      for (const Further& each : further_) progressed |= each.context->poll();
      return progressed;
    } catch (...) {
      abort_for_exception();
    }
  }
  bool run_work() noexcept;

  std::unique_ptr<Link*[], Unmap> links_;  // By peer. Pages that no peer reaches take no memory.
  std::unique_ptr<netmod::Context> local_;
  std::vector<Further> further_;
  List<Link> stalled_;
  List<Sleeper> runnable_, polled_;
  netmod::Netmod& local_netmod_;
  netmod::Context* rdma_ = nullptr;
  const std::uint32_t peers_;
  netmod::Netmod& (*route_)(Peer);
  std::vector<std::unique_ptr<Link>> opened_;
};

}  // namespace vb::runtime
