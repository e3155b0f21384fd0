// The life of a transfer as a request: its pool, its cancellation and its end.
#include "pt2pt/transfer.hpp"

#include <malloc.h>

#include <set>

#include "base/error.hpp"
#include "pt2pt/faults.hpp"
#include "runtime/fault/faults.hpp"

namespace vb::pt2pt {

TransferRequest& ChannelState::add_transfer(Channel& channel) {
  TransferRequest& transfer = adopt(std::make_unique<TransferRequest>(&channel));
  if (pooled_ < most_pooled) {
    ++pooled_;
    transfer.pooled = true;
  }
  return transfer;
}

TransferRequest& ChannelState::adopt(std::unique_ptr<TransferRequest> transfer) {
  transfer->index_ = static_cast<std::uint32_t>(transfers.size());
  transfers.push_back(std::move(transfer));
  if (pooled_ == most_pooled || transfers.back()->persistent) note_allocated(sizeof(TransferRequest));
  return *transfers.back();
}

void ChannelState::destroy(TransferRequest& transfer) {
  transfers.back()->index_ = transfer.index_;
  std::swap(transfers[transfer.index_], transfers.back());
  const std::unique_ptr<TransferRequest> destroyed = std::move(transfers.back());
  transfers.pop_back();
  note_freed(sizeof(TransferRequest));
}

// glibc keeps the freed blocks unless they lie at the top of its heap.
void ChannelState::shrink() {
  shrink_below_ = heap_bytes_ > least_burst / 16 ? heap_bytes_ / 8 : 0;
  matcher.shrink();
  transfers.shrink_to_fit();
  malloc_trim(0);
}

void ChannelState::peer_failed(const VirtualConnection& vc) {
  for_each_transfer([&](TransferRequest& transfer) {
    if (transfer.stage() != protocol::Transfer::Stage::idle && &transfer.vc() == &vc)
      transfer.stop_waiting(protocol::Transfer::Outcome::peer_failed);
  });
}

void ChannelState::cancel(std::uint64_t context, netmod::Status cause) {
  for_each_transfer([&](TransferRequest& transfer) {
    const auto pending = transfer.pending();
    const comm::Comm* comm = pending && transfer.batch != nullptr ? transfer.batch->communicator : nullptr;
    if (!pending || (comm != nullptr ? comm->context : pending->envelope.context) != context) return;
    transfer.cancellation_ = cause;
    transfer.withdraw();
  });
}

void TransferRequest::dispose() { pooled ? recycle() : ChannelState::of(*channel).destroy(*this); }

void TransferRequest::cancel() {
  const Guard guard = channel->guard();
  withdraw();
}

void TransferRequest::withdraw() {
  if (std::exchange(posted_, false)) {
    ChannelState::of(*channel).matcher.unpost(*this);
    return ended(Outcome::cancelled);
  }
  if (stage() == Stage::rts_sent && vc().peer >= channel->job_size() &&
      !std::exchange(ChannelState::of(*channel).watches_exits, true))
    cancel_for_exited_peers(*channel).start();
  cancel_send();  // It may be too late, which the standard allows.
}

// A rank of this job answers until all have finalized, but a process of another job may exit first.
runtime::Task TransferRequest::cancel_for_exited_peers(Channel& channel) {
  using Clock = std::chrono::steady_clock;
  ChannelState& state = ChannelState::of(channel);
  std::set<const VirtualConnection*> seen_exited;
  while (state.watches_exits) {
    const Clock::time_point due = Clock::now() + exit_grace;
    co_await runtime::Until(channel, [due] { return Clock::now() >= due; });
    state.watches_exits = false;
    const std::set<const VirtualConnection*> past_grace = seen_exited;
    state.for_each_transfer([&](TransferRequest& transfer) {
      if (transfer.stage() != Stage::cancelling || transfer.vc().peer < channel.job_size()) return;
      if (past_grace.contains(&transfer.vc())) return transfer.stop_waiting(Outcome::cancelled);
      if (transfer.vc().peer_exited()) seen_exited.insert(&transfer.vc());
      state.watches_exits = true;
    });
  }
}

void TransferRequest::give_up(bool peer_has_exited) {
  if (posted_) return withdraw();
  if (stage() == Stage::rts_sent) {
    given_up_ = true;
    withdraw();
  }
  if (given_up_ && peer_has_exited) stop_waiting(Outcome::cancelled);
}

void TransferRequest::ended(Outcome outcome) {
  static constinit std::atomic_flag warned;
  if (std::exchange(given_up_, false) && outcome == Outcome::cancelled && !warned.test_and_set()) {
    warn(
        "a message of {} bytes with tag {} was never received, and its communicator has ended; receive or "
        "cancel every message",
        size_, sent_envelope_.tag);
  }
  const netmod::Status cause = std::exchange(cancellation_, netmod::Status::cancelled);
  if (outcome == Outcome::peer_failed) return fail(netmod::Status::failed);
  if (outcome == Outcome::cancelled && cause != netmod::Status::cancelled) return fail(cause);
  if (outcome == Outcome::cancelled) status.cancelled = 1;
  if (outcome == Outcome::device_failed) status.error = MPI_ERR_OTHER;
  if (outcome == Outcome::read_by_rdma && batch != nullptr) batch->rdma_bytes += length_;
  finish();
}

void TransferRequest::fail(netmod::Status cause) {
  if (std::exchange(posted_, false)) ChannelState::of(*channel).matcher.unpost(*this);
  status.error = runtime::error_class_of(cause);
  finish();
  ++runtime::requests_hit;
}

comm::Comm* TransferRequest::delays_end_of() const {
  if (!posted_ && stage() == Stage::idle) return nullptr;
  if (batch != nullptr) return batch->communicator;
  return !posted_ || abandoned_ ? static_cast<comm::Comm*>(owner.get()) : nullptr;
}

std::optional<TransferRequest::Pending> TransferRequest::pending() const {
  if (posted_) return Pending{envelope, data_.size, nullptr, false};
  if (stage() == Stage::idle) return std::nullopt;
  if (stage() == Stage::receiving || stage() == Stage::reading)
    return Pending{{envelope.context, status.source, status.tag}, size_, nullptr, true};
  return Pending{sent_envelope_, size_, &vc(), stage() == Stage::rts_sent || stage() == Stage::cancelling};
}

std::string TransferRequest::explain() const {
  if (status.error == MPI_ERR_OTHER) return memory::DeviceError::latest();
  if (runtime::is_fault_class(status.error)) return explain_fault(status.error);
  if (status.error == MPI_ERR_PROC_ABORTED)
    return fmt::format("process {} has ended or cannot be reached; see its output", vc().peer);
  return fmt::format(
      "a message of {} bytes from rank {} with tag {} does not fit the receive's {} bytes; post a "
      "larger receive, or probe for the size",
      size_, status.source, status.tag, data_.size);
}

void TransferRequest::finish_in_batch() {
  Batch& whole = *batch;
  if (status.error != MPI_SUCCESS || status.cancelled != 0) [[unlikely]] {
    whole.truncated |= status.error == MPI_ERR_TRUNCATE;
    for (const netmod::Status cause : {netmod::Status::failed, netmod::Status::revoked}) {
      if (status.error == runtime::error_class_of(cause)) whole.status = cause;
    }
    if (status.error == MPI_ERR_OTHER) whole.status = netmod::Status::device_failed;
    if (status.cancelled != 0 && whole.status == netmod::Status::ok) whole.status = netmod::Status::cancelled;
  }
  whole.received_bytes += static_cast<std::size_t>(status.bytes);
  if (whole.received != nullptr && status.source != MPI_ANY_SOURCE) *whole.received = status;
  dispose();
  whole.finish();
}

}  // namespace vb::pt2pt
