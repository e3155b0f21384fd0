// What sends and receives have in common, and batches of them.
#include "pt2pt/transfer.hpp"

#include "base/error.hpp"

namespace vb::pt2pt {

Transfer& Engine::add_transfer(Channel& channel) {
  transfers.push_back(std::make_unique<Transfer>(&channel));
  transfers.back()->pooled = true;
  return *transfers.back();
}

void Transfer::cancel() {
  const Guard guard = channel->guard();
  switch (stage_) {
    case Stage::posted:
      Engine::of(*channel).matcher.unpost(*this);
      return answered(true);
    case Stage::eager:
    case Stage::stream_start:
    case Stage::offer:
      link_->withdraw(*this);
      return answered(true);
    case Stage::offered:
      return link_->send(runtime::Message::cancel, envelope, bytes_of(token()));
    default:
      return;  // Too late, which the standard allows.
  }
}

std::optional<Transfer::Pending> Transfer::pending() const {
  if (stage_ == Stage::idle) return std::nullopt;
  if (stage_ == Stage::posted) return Pending{envelope, data_.size, nullptr, false};
  if (stage_ != Stage::matched) return Pending{envelope, size_, link_, stage_ == Stage::offered};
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
  recycle();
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

void Batch::send(Link& link, Envelope envelope, const dtype::Buffer& data) {
  if (!send_now(link, envelope, data)) join(*this).start_send(link, envelope, data, false);
}

void Batch::send_synchronous(Link& link, Envelope envelope, const dtype::Buffer& data) {
  join(*this).start_send(link, envelope, data, true);
}

void Batch::receive(Envelope envelope, const dtype::Buffer& data) {
  join(*this).start_receive(envelope, data);
}

void Batch::check() const {
  if (truncated) {
    fail(MPI_ERR_TRUNCATE,
         "another rank sent more data than this one expects; pass matching counts and datatypes");
  }
}

std::optional<Probed> peek(Channel& channel, Envelope envelope) {
  const auto* arrival = static_cast<Arrival*>(Engine::of(channel).matcher.find_message(envelope));
  if (arrival == nullptr) return std::nullopt;
  return Probed{arrival->envelope(), arrival->message_size()};
}

}  // namespace vb::pt2pt
