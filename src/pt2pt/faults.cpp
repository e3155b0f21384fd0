#include "pt2pt/faults.hpp"

#include "mpi-ext.h"
#include "pt2pt/transfer.hpp"
#include "runtime/fault/detector.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

using Cancellations = std::vector<std::pair<comm::ContextId, netmod::Status>>;

void add_cancellations(const comm::Comm& comm, netmod::Status cause, Cancellations& all) {
  all.insert(all.end(),
             {{comm.context + comm::collective, cause}, {comm.context + comm::construction, cause}});
  if (cause != netmod::Status::revoked && !comm.fails_whole) return;
  for (const comm::ContextId context : {comm.context, comm.context + comm::partitioned,
                                        comm::by_group_tag | (comm.context + comm::construction),
                                        comm::by_bridge_tag | (comm.context + comm::construction)})
    all.emplace_back(context, cause);
}

// The service channel carries some traffic of every communicator.
void review_faults(Channel& channel) {
  const runtime::Failures known = runtime::known_failures();
  const auto settled = std::span(known.peers).first(channel.settled_failures().size());
  Cancellations cancellations;
  comm::Comm::for_each([&](comm::Comm& comm) {
    if (comm.channel != &channel && channel.index != Channel::service_index) return;
    const std::vector<comm::Peer> failed = failed_members(comm, settled);
    const netmod::Status cause = comm.is_revoked() ? netmod::Status::revoked : netmod::Status::failed;
    if (cause == netmod::Status::failed && failed.empty()) return;
    add_cancellations(comm, cause, cancellations);
    if (comm.channel != &channel) return;
    comm.note_fault(cause);
    const auto last = std::find_if(failed.rbegin(), failed.rend(),
                                   [&](comm::Peer peer) { return comm.peers->contains(peer); });
    comm.failed_sources = static_cast<int>(failed.rend() - last);
  });
  // The end of a transfer may free a communicator, so this comes after the visit.
  for (const auto& [context, cause] : cancellations) channel.cancel(context, cause);
  ChannelState& state = ChannelState::of(channel);
  state.for_each_transfer([](TransferRequest& transfer) { transfer.check_sender(); });
  state.drop_cancelled_messages(channel);
}
[[maybe_unused]] const auto fault_reviewer = runtime::hooks.review_faults = review_faults;

struct Revocation {
  comm::ContextId context;
  std::uint64_t unused = 0;
};

void on_revocation(Channel& /*channel*/, runtime::Peer /*from*/, Revocation revocation, Bytes /*none*/) {
  if (runtime::record_revocation(revocation.context)) runtime::review_faults_soon();
}
const runtime::OnMessage<on_revocation> revocation_handler(runtime::Message::revocation);

// With no failure detector there is no overlay to flood, but neither can the caller die half way.
void tell_each_member(const comm::Comm& comm) {
  Channel& service = runtime::service_channel();
  const Guard guard = service.guard();
  for (const comm::Group* group :
       {comm.group.get(), comm.inter() ? comm.peers.get() : &comm::empty_group()}) {
    for (int rank = 0; rank < group->size(); ++rank)
      service.vc((*group)[rank]).send(runtime::Message::revocation, Revocation{comm.context});
  }
}

}  // namespace

std::vector<comm::Peer> failed_members(const comm::Comm& comm, std::span<const comm::Peer> failed) {
  std::vector<comm::Peer> members;
  std::ranges::copy_if(failed, std::back_inserter(members),
                       [&](comm::Peer peer) { return comm.has_member(peer); });
  return members;
}

void revoke(comm::Comm& comm) {
  // Every process has the same context id for MPI_COMM_SELF.
  if (runtime::record_revocation(comm.context) && (comm.size() > 1 || comm.inter())) {
    runtime::tolerates_faults() ? runtime::spread_revocation(comm.context, (comm.context & comm::drawn) != 0)
                                : tell_each_member(comm);
  }
  runtime::review_faults_soon();
  const Guard guard = comm.channel->guard();
  review_faults(*comm.channel);
}

void check_probe(const comm::Comm& comm, int source, bool has_found) {
  if (comm.fault == netmod::Status::revoked) Channel::throw_for(netmod::Status::revoked);
  if (!has_found &&
      (source == MPI_ANY_SOURCE ? comm.has_unacknowledged_failure()
                                : comm.channel->settled_failures().contains((*comm.peers)[source])))
    Channel::throw_for(netmod::Status::failed);
}

std::string explain_fault(int error_class) {
  if (error_class == MPIX_ERR_REVOKED) return runtime::revoked_text;
  if (error_class == MPIX_ERR_PROC_FAILED)
    return "the other process has failed; MPIX_Comm_get_failed tells which";
  return "a process that might have sent the message has failed; call MPIX_Comm_ack_failed and wait again, "
         "or cancel the receive";
}

void TransferRequest::receive_after_faults(Envelope to_match) {
  if (const netmod::Status cause = channel->cancellation(to_match.context); cause != netmod::Status::ok)
    return fail(cause);
  const bool will_match = ChannelState::of(*channel).matcher.find_message(to_match) != nullptr;
  match_or_post(to_match);
  if (!will_match) check_sender();
}

void TransferRequest::check_sender() {
  if (!posted_) return;
  const auto* comm = batch != nullptr ? batch->communicator : static_cast<comm::Comm*>(owner.get());
  if (comm == nullptr || envelope.source != MPI_ANY_SOURCE) {
    if (channel->settled_failures().contains(comm != nullptr ? (*comm->peers)[envelope.source] : awaited))
      fail(netmod::Status::failed);
  } else if (comm->has_unacknowledged_failure()) {
    if (batch != nullptr) return fail(netmod::Status::failed);
    driven = true;
    ++runtime::requests_hit;
  }
}

void TransferRequest::check_awaited() {
  if (posted_ && batch != nullptr && batch->communicator == nullptr && channel->has_lost(awaited))
    fail(netmod::Status::failed);
}

void run_task_despite_losses(Channel& channel, runtime::Task task) {
  Request& request = start_task(channel, nullptr, std::move(task));
  runtime::wait_until(channel, [&] {
    const Guard guard = channel.guard();
    ChannelState::of(channel).for_each_transfer([](TransferRequest& transfer) { transfer.check_awaited(); });
    return request.done();
  });
  request.retire();
}

bool TransferRequest::is_stalled() {
  const Guard guard = channel->guard();
  return posted_ && envelope.source == MPI_ANY_SOURCE &&
         static_cast<comm::Comm&>(*owner).has_unacknowledged_failure();
}

void TransferRequest::fail_if_stalled() {
  if (!is_stalled()) return;
  const Guard guard = channel->guard();
  if (posted_) fail(netmod::Status::failed);
}

// A live sender takes its RTS back, and goes on with its stream.
void ChannelState::drop_cancelled_messages(Channel& channel) {
  for (WaitingMessage* waiting : matcher.messages()) {
    auto& message = static_cast<UnexpectedMessage&>(*waiting);
    const bool is_whole =
        message.protocol != UnexpectedMessage::Protocol::rendezvous && message.filled == message.room;
    if (!channel.is_cancelled(message.envelope().context) ||
        (!is_whole && !channel.settled_failures().contains(message.from)))
      continue;
    matcher.remove(message);
    message.destroy(channel);
  }
}

}  // namespace vb::pt2pt
