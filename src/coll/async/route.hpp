// The transport of one offloaded call. Everything here needs the service channel's guard.
#pragma once

#include "coll/async/plan.hpp"

namespace vb::coll::async {

class Route final : public Transport {
 public:
  explicit Route(Call& call) : call_(call) {}
  // Before each run of a persistent call.
  void follow(const Plan& plan) { ahead_ = plan.steps(); }
  // Whether any step so far was too long for a signal.
  bool has_long_steps() const { return has_long_steps_; }

  void send(Peer to, const Buffer& data, netmod::Completion& completion) override;
  void receive(Peer from, const Buffer& data, netmod::Completion& completion) override;

 private:
  const Plan::Step* planned(Peer peer, bool sends, const Buffer& data);

  Call& call_;
  std::span<const Plan::Step> ahead_;
  bool has_long_steps_ = false;
};

}  // namespace vb::coll::async
