// What a persistent collective settles at init: where each of its long steps lies in registered memory.
//
// The algorithm itself says which steps there are. It is rehearsed on stand-ins for the user's buffers, over
// a transport that only takes notes. A step within a contiguous buffer of the user's works on that buffer.
// The user may replace its pages between runs, so the plan keeps no registration of it, and each run asks the
// netmod's cache. Any other step gets a place in the plan's own memory, since the algorithm's scratch space
// moves between runs.
#pragma once

#include <cstdlib>
#include <functional>

#include "coll/async/wire.hpp"
#include "coll/team.hpp"

namespace vb::coll::async {

class Plan final : Transport {
 public:
  struct Step {
    Peer peer;
    bool sends;
    std::size_t size;
    std::byte* place;
    const netmod::MemoryRegion* region;  // Null unless the place is in the plan's registered memory.
    bool staged;                         // The data is copied to or from the place.
  };

  // `rehearse` runs the call on a copy of its arguments, in which it has passed each buffer to `stand_in`.
  // This and the destructor take the service channel's guard, to tell the receivers the keys and to withdraw
  // them. Neither waits for another rank.
  Plan(Call call, const std::function<Task(Plan&, Call&)>& rehearse);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();
  void stand_in(Buffer& buffer);

  std::span<const Step> steps() const { return steps_; }

 private:
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };
  struct StandIn {
    Buffer real;
    std::unique_ptr<std::byte, Free> memory;
    bool sent = false, received = false;  // In a long step.
  };

  void send(Peer to, const Buffer& data, netmod::Completion& completion) override;
  void receive(Peer from, const Buffer& data, netmod::Completion& completion) override;
  StandIn* stand_in_at(const std::byte* place);
  void note(Peer peer, bool sends, const Buffer& data);
  void place_staged_steps();

  std::vector<StandIn> stand_ins_;
  std::vector<Step> steps_;
  std::optional<Scratch> staging_;
  std::shared_ptr<const netmod::MemoryRegion> staging_region_;
};

}  // namespace vb::coll::async
