// Runs agreements on the service channel, so that a member answers the others while its application computes.
#pragma once

#include <atomic>

#include "runtime/fault/agreement.hpp"
#include "runtime/progress.hpp"

namespace vb::runtime {

// The agreements of one context id take place in the order in which they are started. The object must stay
// until it `is_decided`.
class AgreementCall {
 public:
  AgreementCall(std::uint64_t context, int size, int me, Channel& waits_on)
      : context(context), size(size), me(me), waits_on(waits_on) {}
  AgreementCall(const AgreementCall&) = delete;
  AgreementCall& operator=(const AgreementCall&) = delete;
  virtual ~AgreementCall() = default;
  virtual Peer peer_at(int member) const = 0;
  // Negative for a process that is no member.
  virtual int member_of(Peer peer) const = 0;

  // Call these two with no lock held. The first adds the known failures to `ballot`.
  void start();
  void wait() {
    const ServiceUser polls_service;
    wait_until(waits_on, [this] { return is_decided.load(); });
  }

  const std::uint64_t context;
  const int size, me;
  Channel& waits_on;
  Ballot ballot;  // This member's contribution, and then the decision.
  std::atomic<bool> is_decided{false};
};

// Returns once every rank of the job has called it or has failed.
void agree_with_job();

}  // namespace vb::runtime
