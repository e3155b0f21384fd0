// What sends and receives have in common, and batches of them.
#include "pt2pt/transfer.hpp"

#include <malloc.h>

#include <set>

#include "base/error.hpp"
#include "base/memory_reserve.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::pt2pt {

Transfer& ChannelState::add_transfer(Channel& channel) {
  Transfer& transfer = adopt(std::make_unique<Transfer>(&channel));
  if (pooled_ < most_pooled) {
    ++pooled_;
    transfer.pooled = true;
  }
  return transfer;
}

Transfer& ChannelState::adopt(std::unique_ptr<Transfer> transfer) {
  transfer->place_ = static_cast<std::uint32_t>(transfers.size());
  transfers.push_back(std::move(transfer));
  if (pooled_ == most_pooled || transfers.back()->persistent) note_allocated(sizeof(Transfer));
  return *transfers.back();
}

void ChannelState::destroy(Transfer& transfer) {
  transfers.back()->place_ = transfer.place_;
  std::swap(transfers[transfer.place_], transfers.back());
  const std::unique_ptr<Transfer> destroyed = std::move(transfers.back());
  transfers.pop_back();
  note_freed(sizeof(Transfer));
}

// glibc keeps the freed blocks unless they lie at the top of its heap.
void ChannelState::shrink() {
  shrink_below_ = heap_bytes_ > least_burst / 16 ? heap_bytes_ / 8 : 0;
  matcher.shrink();
  transfers.shrink_to_fit();
  malloc_trim(0);
}

void Transfer::dispose() { pooled ? recycle() : ChannelState::of(*channel).destroy(*this); }

void Transfer::cancel() {
  const Guard guard = channel->guard();
  withdraw();
}

void Transfer::withdraw() {
  switch (stage_) {
    case Stage::posted:
      ChannelState::of(*channel).matcher.unpost(*this);
      return accept_fin(true);
    case Stage::eager:
    case Stage::stream_start:
    case Stage::rts:
      vc_->withdraw(*this);
      return accept_fin(true);
    case Stage::rts_sent:
      stage_ = Stage::cancelling;
      vc_->send(runtime::Message::cancel, Cancel{token()});
      if (runtime::in_remote_job(vc_->peer) && !std::exchange(ChannelState::of(*channel).watches_exits, true))
        cancel_for_exited_peers(*channel).start();
      return;
    default:
      return;  // Too late, which the standard allows.
  }
}

// A rank of this job answers until all have finalized, but a process of another job may exit first.
runtime::Task Transfer::cancel_for_exited_peers(Channel& channel) {
  using Clock = std::chrono::steady_clock;
  ChannelState& state = ChannelState::of(channel);
  std::set<const VirtualConnection*> closed;  // One grace period ago.
  while (state.watches_exits) {
    const Clock::time_point due = Clock::now() + exit_grace;
    co_await runtime::Until(channel, [due] { return Clock::now() >= due; });
    state.watches_exits = false;
    const std::set<const VirtualConnection*> exited = closed;
    for (std::size_t place = state.transfers.size(); place-- > 0;) {
      Transfer& transfer = *state.transfers[place];
      if (transfer.stage_ != Stage::cancelling || !runtime::in_remote_job(transfer.vc_->peer)) continue;
      if (transfer.vc_->endpoint.closed()) closed.insert(transfer.vc_);
      if (exited.contains(transfer.vc_)) {
        transfer.accept_fin(true);
      } else {
        state.watches_exits = true;
      }
    }
  }
}

void Transfer::give_up(bool peer_has_exited) {
  if (stage_ == Stage::posted) return withdraw();
  if (stage_ == Stage::rts_sent) {
    withdraw();
    stage_ = Stage::given_up;
  }
  if (stage_ == Stage::given_up && peer_has_exited) accept_fin(true);
}

comm::Comm* Transfer::delays_end_of() const {
  if (stage_ == Stage::idle) return nullptr;
  if (batch != nullptr) return batch->communicator;
  return stage_ != Stage::posted || abandoned_ ? static_cast<comm::Comm*>(owner.get()) : nullptr;
}

std::optional<Transfer::Pending> Transfer::pending() const {
  if (stage_ == Stage::idle) return std::nullopt;
  if (stage_ == Stage::posted) return Pending{envelope, data_.size, nullptr, false};
  const bool rts_sent = stage_ == Stage::rts_sent || stage_ == Stage::cancelling || stage_ == Stage::given_up;
  if (stage_ != Stage::matched) return Pending{envelope, size_, vc_, rts_sent};
  return Pending{{envelope.context, status.source, status.tag}, size_, nullptr, true};
}

std::string Transfer::explain() const {
  return fmt::format(
      "a message of {} bytes from rank {} with tag {} does not fit the receive's {} bytes; post a "
      "larger receive, or probe for the size",
      size_, status.source, status.tag, data_.size);
}

void Transfer::finish_in_batch() {
  Batch& whole = *batch;
  if (status.error != MPI_SUCCESS) whole.truncated = true;
  whole.received_bytes += static_cast<std::size_t>(status.bytes);
  if (whole.received != nullptr && status.source != MPI_ANY_SOURCE) *whole.received = status;
  dispose();
  whole.finish();
}

namespace {

Transfer& join(Batch& batch) {
  Transfer& transfer = Transfer::take(batch.channel);
  transfer.batch = &batch;
  ++batch.pending;
  return transfer;
}

}  // namespace

Batch::Batch(comm::Comm& comm) : Event(*comm.channel), communicator(&comm) {}

void Batch::abort_unfinished() {
  release_memory_reserve();
  abort_job_now(
      MPI_ERR_OTHER,
      "an operation failed with some of its messages under way, for lack of memory or because a callback "
      "threw an exception; raise the process's limit, or catch the exception inside the callback");
}

void Batch::send(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data) {
  if (!send_now(vc, envelope, data)) join(*this).start_send(vc, envelope, data, false);
}

void Batch::send_synchronous(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data) {
  join(*this).start_send(vc, envelope, data, true);
}

void Batch::receive(Envelope envelope, const dtype::Buffer& data) {
  join(*this).start_receive(envelope, data);
}

void Batch::check() const {
  if (truncated) {
    throw_mpi_error(MPI_ERR_TRUNCATE,
                    "another rank sent more data than this one expects; pass matching counts and datatypes");
  }
}

void notify(VirtualConnection& vc, Envelope envelope) {
  vc.send(runtime::Message::eager, envelope);
  vc.traffic.eager.add(0);
}

std::optional<Probed> peek(Channel& channel, Envelope envelope) {
  const auto* unexpected =
      static_cast<UnexpectedMessage*>(ChannelState::of(channel).matcher.find_message(envelope));
  if (unexpected == nullptr) return std::nullopt;
  return Probed{unexpected->envelope(), unexpected->message_size()};
}

}  // namespace vb::pt2pt
