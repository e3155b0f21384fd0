#include "coll/recovery.hpp"

#include "coll/creation_group.hpp"
#include "mpi-ext.h"
#include "pt2pt/faults.hpp"
#include "runtime/fault/agreements.hpp"
#include "runtime/fault/detector.hpp"
#include "runtime/remote_jobs.hpp"

#include <list>
#include <mutex>

namespace vb::coll {
namespace {

// The members are those of both groups, in the same order on all.
class CommAgreement final : public runtime::AgreementCall {
 public:
  explicit CommAgreement(comm::Comm& comm)
      : CommAgreement(comm, comm.inter() && runtime::precedes((*comm.peers)[0], (*comm.group)[0])) {}

  comm::Peer peer_at(int member) const override {
    return member < first_->size() ? (*first_)[member] : (*second_)[member - first_->size()];
  }
  int member_of(comm::Peer peer) const override {
    if (first_->contains(peer)) return first_->rank_of(peer);
    return second_->contains(peer) ? first_->size() + second_->rank_of(peer) : -1;
  }
  auto decided() {
    return runtime::Until(waits_on, [this] { return is_decided.load(); });
  }
  // What the decision says of failures holds here too from now on.
  Ref<comm::Group> learn_failures() const {
    std::vector<comm::Peer> failed;
    for (const int member : ballot.failed) {
      failed.push_back(peer_at(member));
      runtime::expel(failed.back());
    }
    return first_->derive(std::move(failed));
  }

  const std::size_t own_group, other_group;  // Indices of the flags. They are equal on an intracommunicator.

 private:
  CommAgreement(comm::Comm& comm, bool is_second)
      : AgreementCall(comm.context, comm.size() + (comm.inter() ? comm.peers->size() : 0),
                      comm.rank + (is_second ? comm.peers->size() : 0), *comm.channel),
        own_group(is_second ? 1 : 0),
        other_group(comm.inter() ? 1 - own_group : 0),
        first_(is_second ? comm.peers : comm.group),
        second_(is_second ? comm.group : comm.peers) {}

  const Ref<comm::Group> first_, second_;
};

runtime::Task finish_agreement(std::unique_ptr<CommAgreement> call, int& flag) {
  const runtime::ServiceUser polls_service;
  co_await call->decided();
  call->learn_failures();
  flag = call->ballot.values.flags.at(call->other_group);
  if (call->ballot.failed != call->ballot.acknowledged) {
    throw_mpi_error(
        MPIX_ERR_PROC_FAILED,
        "the flag is agreed, but not all have acknowledged every failure; call MPIX_Comm_ack_failed");
  }
}

runtime::Task finish_shrink(std::unique_ptr<CommAgreement> call, Ref<comm::Comm> parent,
                            Ref<comm::Comm> made) {
  const runtime::ServiceUser polls_service;
  co_await call->decided();
  const Ref<comm::Group> failed = call->learn_failures();
  const Ref<comm::Group> remote = parent->inter() ? subtract(*parent->peers, *failed) : nullptr;
  if (remote && remote->size() == 0)
    throw_mpi_error(MPIX_ERR_PROC_FAILED, "the whole remote group has failed; free the intercommunicator");
  const runtime::Ballot::Values& values = call->ballot.values;
  const ContextProposal agreed{values.context, values.sequence, static_cast<std::uint16_t>(values.channels),
                               0};
  made->become(agreed.context, agreed.channel(), subtract(*parent->group, *failed), remote);
}

}  // namespace

pt2pt::Request& start_agreement(comm::Comm& comm, int& flag) {
  auto call = std::make_unique<CommAgreement>(comm);
  call->ballot.values.flags.at(call->own_group) = flag;
  const int acknowledged = comm.acknowledged;
  const std::vector<comm::Peer> failed = pt2pt::failed_members(comm, runtime::known_failures().peers);
  for (const comm::Peer peer : std::span(failed).first(acknowledged))
    call->ballot.acknowledged.push_back(call->member_of(peer));
  std::ranges::sort(call->ballot.acknowledged);
  call->start();
  return pt2pt::start_task(*comm.channel, &comm, finish_agreement(std::move(call), flag));
}

std::pair<Ref<comm::Comm>, pt2pt::Request*> start_shrink(comm::Comm& comm) {
  auto call = std::make_unique<CommAgreement>(comm);
  const ContextProposal own = ContextProposal::propose();
  call->ballot.values = {.context = own.context, .sequence = own.sequence, .channels = own.channels};
  // With the parent's failed members, it would have its context id cancelled.
  const auto made = make<comm::Comm>(own.context, own.channel(), comm.group->slice(comm.rank, 1, 1));
  made->set_errhandler(comm.errhandler());
  call->start();
  return {made, &pt2pt::start_task(*comm.channel, &comm, finish_shrink(std::move(call), &comm, made))};
}

bool meet_survivors(comm::Comm& comm) {
  CommAgreement call(comm);
  call.start();
  call.wait();
  return call.learn_failures()->size() != 0;
}

CreationVote::CreationVote(const comm::Comm& parent, comm::Comm& own) : own_(&own), parent_(parent.context) {
  own.revoked_with = parent_;
  own.catch_up_with_faults();
}

void CreationVote::confirm() {
  comm::Comm& own = *std::exchange(own_, nullptr);
  own.revoked_with = own.context;
  if (!runtime::tolerates_faults()) return;
  CommAgreement call(own);
  call.ballot.values.flags[0] = runtime::is_revoked(parent_) ? 0 : 1;
  call.start();
  call.wait();
  if (call.ballot.values.flags[0] == 0)
    runtime::Channel::throw_for(runtime::is_revoked(parent_) ? netmod::Status::revoked
                                                             : netmod::Status::failed);
}

// A rank may have failed to make the communicator itself. It then never votes, but no other gets as far as
// `confirm`. So this does not wait for the decision.
CreationVote::~CreationVote() {
  if (own_ == nullptr || !runtime::tolerates_faults()) return;
  static constinit std::mutex mutex;
  static auto& calls = *new std::list<CommAgreement>;
  const std::lock_guard lock(mutex);
  calls.remove_if([](const CommAgreement& call) { return call.is_decided.load(); });
  calls.emplace_back(*own_).ballot.values.flags[0] = 0;
  calls.back().start();
}

}  // namespace vb::coll
