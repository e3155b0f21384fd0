#include "runtime/channel.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "mpi_types.h"
#include "runtime/fault/faults.hpp"
#include "runtime/hooks.hpp"
#include "runtime/remote_jobs.hpp"
#include "runtime/task.hpp"

namespace vb::runtime {

Channel::Channel(unsigned index, std::uint32_t peers, netmod::Netmod& local, netmod::Netmod* remote,
                 netmod::Netmod& (*route)(Peer))
    : Receiver(message_handlers),
      index(index),
      vcs_(peers + most_remote_job_peers),
      local_(local.open(index, *this)),
      local_netmod_(local),
      peers_(peers),
      route_(route) {
  on_failure = [](Receiver& self, const netmod::Failure& failure) noexcept {
    static_cast<Channel&>(self).handle(failure);
  };
  if (threaded() || index == service_index) lock.remove_bias();
  if (remote != nullptr) add(*remote);
  fabric_ = rdma_;
}

void Channel::add(netmod::Netmod& remote) {
  remote_.push_back({&remote, remote.open(index, *this)});
  rdma_ = remote_.back().context.get();
}

void Channel::add_dormant(netmod::Netmod& netmod) {
  dormant_.push_back({&netmod, netmod.open(index, *this)});
}

void Channel::start_polling(netmod::Netmod& netmod, bool is_fabric) {
  const auto found = std::ranges::find(dormant_, &netmod, &RemoteContext::netmod);
  netmod::Context* const context = remote_.emplace_back(std::move(*found)).context.get();
  if (is_fabric) fabric_ = rdma_ = context;
  interrupt_sleep();
}

bool Channel::wants_poll() const {
  const netmod::Context* const fabric = fabric_;
  return has_ends_ || local_->wants_poll() || (fabric != nullptr && fabric->wants_poll());
}

void Channel::note_end(Peer peer, bool has_died) {
  const std::lock_guard guard(ends_mutex_);
  ends_.emplace_back(peer, has_died);
  has_ends_ = true;
  if (index == service_index) wake_service_thread();
}

// An orderly end is a failure only once something must be sent to that process.
bool Channel::handle_ends() {
  if (!has_ends_.exchange(false)) return false;
  std::unique_lock guard(ends_mutex_);
  const auto ends = std::exchange(ends_, {});
  guard.unlock();
  for (const auto& [peer, has_died] : ends) {
    close_endpoints(peer);
    const std::string reason = fmt::format(
        "rank {} of a connected job has {}", rank_in_remote_job(peer),
        has_died
            ? "died, perhaps because another rank there failed; see that job's output"
            : "ended or cannot be reached; both jobs must make each collective call, MPI_Comm_disconnect "
              "too, and VERBENA_TCP_INTERFACE must join them");
    failed_.try_emplace(peer, FailedPeer{{peer, reason}});
    VirtualConnection* const vc = known_vc(peer);
    if (vc != nullptr) vc->drain();
    if (has_died || (vc != nullptr && !vc->idle())) revisit_failure(peer);
  }
  if (has_new_faults_.exchange(false)) apply_faults();
  return true;
}

void Channel::close_endpoints(Peer peer) {
  local_->peer_ended(peer);
  for (const RemoteContext& each : remote_) each.context->peer_ended(peer);
}

void Channel::apply_faults() {
  const Failures known = known_failures();
  for (const Peer peer : std::span(known.peers).first(known.settled).subspan(settled_.size())) {
    close_endpoints(peer);
    has_faults_ = true;
    settled_.insert(peer);
    failed_.try_emplace(peer, FailedPeer{{peer, "it has failed"}});
    revisit_failure(peer);
  }
  hooks.review_faults(*this);
}

netmod::Endpoint& Channel::endpoint_in(netmod::Context& context, Peer peer) {
  if (peer >= peers_ && !settled_.contains(peer)) watch_remote_job_peer(peer);
  netmod::Endpoint& endpoint = context.endpoint(peer);
  if (peer >= peers_ ? failed_.contains(peer) : settled_.contains(peer)) endpoint.close();
  return endpoint;
}

netmod::Netmod& Channel::choose(Peer peer) {
  // If the peer has connected first, use the netmod that it chose. `route_` may ask the launcher, which
  // cannot be reached while another thread of this process is in the closing fence.
  for (const RemoteContext& each : remote_) {
    if (remote_.size() > 1 && peer < peers_ && each.context->called_by(peer) && route_ != nullptr &&
        node_of(peer) != node_of(self()))
      return *each.netmod;
  }
  return route_ != nullptr ? route_(peer) : local_netmod_;
}

VirtualConnection& Channel::open_vc(Peer peer) {
  netmod::Netmod& netmod = choose(peer);
  const auto found = std::ranges::find(remote_, &netmod, &RemoteContext::netmod);
  netmod::Context& context = found != remote_.end() ? *found->context : *local_;
  const auto known = std::ranges::find_if(shared_, [&](const auto& each) { return &each.netmod == &netmod; });
  VirtualConnection::Shared& shared =
      known != shared_.end()
          ? *known
          : shared_.emplace_back(VirtualConnection::Shared{Traffic::of(*this, netmod.name()), *this, netmod});
  VirtualConnection& vc = opened_.emplace_back(shared, endpoint_in(context, peer));
  vcs_.set(peer, &vc);
  const netmod::Capabilities& can = vc.endpoint.capabilities;
  VB_LOG(path,
         "rank {}, channel {}: messages go over {}, because {}; up to {} bytes go in one message, and longer "
         "ones {}",
         peer, index, netmod.name(),
         route_ != nullptr ? reason_for_route(peer, netmod) : "the channel has no other",
         vc.max_single_message, can.max_segments != 0 ? "by RDMA" : "in fragments");
  return vc;
}

netmod::Rdma* Channel::rdma(Peer peer) {
  return rdma_ != nullptr ? endpoint_in(*rdma_, peer).rdma() : nullptr;
}

bool Channel::drain_backlogs() {
  bool progressed = false;
  // Draining one VC can stall another, which then joins the end of the list.
  for (Backlog* backlog = stalled_.front(); backlog != nullptr;) {
    if (backlog->queued != 0) backlog->vc->prepare_retry();
    if (backlog->queued != 0) progressed |= backlog->vc->drain();
    Backlog& drained = *std::exchange(backlog, List<Backlog>::next(*backlog));
    if (drained.queued != 0) continue;
    stalled_.remove(drained);
    spare_backlogs_.push_back(drained);
  }
  return progressed;
}

[[gnu::always_inline]] inline bool Channel::resume_tasks(bool in_background) {
  bool progressed = false;
  // A condition may post an operation, so each waiter resumes before the next one's condition is evaluated.
  for (List<Waiter> asked = std::exchange(polled_, {}); Waiter* waiter = asked.pop_front();) {
    if ((!in_background || waiter->on_any_thread) && waiter->may_resume(*waiter)) {
      waiter->coroutine.resume();
      progressed = true;
    } else {
      polled_.push_back(*waiter);
    }
  }
  List<Waiter> left;
  while (Waiter* waiter = runnable_.pop_front()) {
    if (in_background && !waiter->on_any_thread) {
      left.push_back(*waiter);
      continue;
    }
    waiter->coroutine.resume();
    progressed = true;
  }
  if (in_background) runnable_ = left;
  return progressed;
}

bool Channel::run_work() noexcept try {
  const bool drained = drain_backlogs();
  return resume_tasks(false) || drained;
} catch (...) {
  abort_for_exception();
}

bool Channel::watch() {
  assert_guarded();
  if (fabric_ == nullptr) return false;
  watchers_.add(1);
  if (!watched_.exchange(true)) wake_service_thread();
  return true;
}

bool Channel::is_watched() {
  // The exchange pairs with that in `watch`: either that wakes this thread, or the new count is visible here.
  if (watchers_.get() == 0 && (!watched_.exchange(false) || watchers_.get() == 0)) return false;
  watched_ = true;
  return true;
}

bool Channel::poll_in_background(bool arm) noexcept try {
  bool idle = false;
  lock.try_borrow([&] {
    if (handle_ends()) interrupt_sleep();
    // The bound keeps an application that returns to MPI from waiting behind a stream of messages.
    for (int round = 0; round < 16 && !idle; ++round) {
      if (arm) fabric_.load()->arm();
      const bool polled = poll_netmods(), drained = drain_backlogs();
      idle = !resume_tasks(true) && !polled && !drained;
      // This may have taken the event for which the application's thread is asleep.
      if (!idle) interrupt_sleep();
    }
  });
  return idle;
} catch (...) {
  abort_for_exception();
}

void Channel::handle(const netmod::Failure& failure) noexcept try {
  if (failure.peer == netmod::Failure::all_peers) return failure_policy(failure);
  const auto [entry, added] = failed_.try_emplace(failure.peer, FailedPeer{failure});
  if (added && failure.peer >= peers_) {
    entry->second.failure.reason += fmt::format(" (peer {} is rank {} of a connected job)", failure.peer,
                                                rank_in_remote_job(failure.peer));
  }
  revisit_failure(failure.peer);
} catch (...) {
  abort_for_exception();
}

void Channel::revisit_failure(Peer peer) {
  FailedPeer& failed = failed_.at(peer);
  failure_policy(failed.failure);
  if (!std::exchange(failed.cleaning_up, true)) clean_up_after(failed).start();
}

// The event may come from inside a post, while a transfer is half updated, so the clean-up waits for a poll.
Task Channel::clean_up_after(FailedPeer& failed) {
  if (index == service_index) wake_service_thread();
  co_await Until(*this, [asked = false]() mutable { return std::exchange(asked, true); });
  failed.cleaning_up = false;
  if (VirtualConnection* vc = known_vc(failed.failure.peer)) {
    vc->endpoint.close();  // The failure may have been that of the RDMA netmod's endpoint.
    vc->abandon_backlog();
    if (client) client->peer_failed(*vc);
  }
  for (const auto* each = OnServiceFailure::first; each != nullptr && index == service_index;
       each = each->next)
    each->observe(*this, failed.failure.peer);
}

void Channel::cancel(std::uint64_t context, netmod::Status cause) {
  assert_guarded();
  has_faults_ = true;
  if (cancelled_.try_emplace(context, cause).second && client) client->cancel(context, cause);
}

void Channel::throw_for(netmod::Status status) {
  if (status == netmod::Status::cancelled)
    throw_mpi_error(MPI_ERR_OTHER, "the operation was cancelled; use another communicator");
  if (status == netmod::Status::device_failed)
    throw_mpi_error(MPI_ERR_OTHER, "{}", memory::DeviceError::latest());
  if (status == netmod::Status::reply_lost) {
    throw_mpi_error(
        MPI_ERR_OTHER,
        "a link failed during an atomic operation, which was not repeated and whose result is lost; "
        "end the epoch and read the target again, or set VERBENA_VERBS_ATOMICS=off");
  }
  if (status == netmod::Status::revoked) throw_mpi_error(error_class_of(status), "{}", revoked_text);
  if (tolerates_faults())
    throw_mpi_error(error_class_of(status),
                    "a process that takes part has failed; MPIX_Comm_get_failed tells which");
  throw_mpi_error(MPI_ERR_PROC_ABORTED,
                  "a process that takes part has ended or cannot be reached; see its output");
}

bool Channel::drained() {
  return stalled_.empty() && local_->drained() &&
         std::ranges::all_of(remote_, [](const RemoteContext& each) { return each.context->drained(); });
}

void Channel::arm(std::vector<int>& descriptors) {
  const auto add = [&](netmod::Context& context) {
    context.arm();
    descriptors.push_back(context.descriptor());
  };
  armed_ = true;
  add(*local_);
  for (const RemoteContext& each : remote_) add(*each.context);
}

void Channel::interrupt_sleep() {
  interrupted_ = true;
  if (armed_) local_->interrupt();
}

bool Channel::needs_polls() const {
  for (const Waiter* waiter = polled_.front(); waiter != nullptr; waiter = List<Waiter>::next(*waiter)) {
    if (!waiter->is_woken) return true;
  }
  return !stalled_.empty() || !runnable_.empty();
}

bool Channel::is_woken_for_all() {
  return !interrupted_.exchange(false) && !local_->needs_timeout() && !needs_polls();
}

void Channel::disarm() {
  armed_ = false;
  local_->disarm();
  for (const RemoteContext& each : remote_) each.context->disarm();
}

}  // namespace vb::runtime
