#include "pt2pt/batch.hpp"

#include "base/error.hpp"
#include "base/memory_reserve.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {
namespace {

TransferRequest& join(Batch& batch) {
  TransferRequest& transfer = TransferRequest::take(batch.channel);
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

bool Batch::refuses(Envelope envelope) {
  if (!channel.has_faults()) [[likely]]
    return false;
  // The parts of a partitioned send have a context id of their own.
  const netmod::Status cause =
      channel.cancellation(communicator != nullptr ? communicator->context : envelope.context);
  if (status == netmod::Status::ok) status = cause;
  return cause != netmod::Status::ok;
}

void Batch::send(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data) {
  if (!refuses(envelope) && !send_now(vc, envelope, data)) join(*this).start_send(vc, envelope, data, false);
}

void Batch::forward(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data) {
  if (status == netmod::Status::ok) return send(vc, envelope, data);
  // The receiver will hear of a revocation by itself, and should report that.
  if (status != netmod::Status::revoked) protocol::send_no_data(vc, envelope);
}

void Batch::send_synchronous(VirtualConnection& vc, Envelope envelope, const dtype::Buffer& data) {
  if (!refuses(envelope)) join(*this).start_send(vc, envelope, data, true);
}

void Batch::receive(Envelope envelope, const dtype::Buffer& data, netmod::Peer from) {
  if (refuses(envelope)) return;
  TransferRequest& transfer = join(*this);
  transfer.awaited = from;
  transfer.start_receive(envelope, data);
}

void Batch::check() const {
  if (status != netmod::Status::ok) Channel::throw_for(status);
  if (truncated) {
    throw_mpi_error(MPI_ERR_TRUNCATE,
                    "another rank sent more data than this one expects; pass matching counts and datatypes");
  }
}

std::optional<Probed> peek(Channel& channel, Envelope envelope) {
  const auto* unexpected =
      static_cast<UnexpectedMessage*>(ChannelState::of(channel).matcher.find_message(envelope));
  if (unexpected == nullptr) return std::nullopt;
  return Probed{unexpected->envelope(), unexpected->message_size()};
}

}  // namespace vb::pt2pt
