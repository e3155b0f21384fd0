// Where a signal meets the step that it is for. There are no wildcards and no search: the signals of one call
// from one peer come in the order in which the receiver posts its steps.
#pragma once

#include <optional>

#include "coll/async/wire.hpp"
#include "coll/team.hpp"

namespace vb::coll::async {

// A step that sends long data. It is finished when the receiver has either taken the data or asked for it.
struct Outbound : runtime::Event {
  using Event::Event;
  std::optional<Pull> pull;
};

// A step that receives. It is finished by the sender's signal, and again by the last piece of a pull.
struct Inbound : runtime::Event {
  Inbound(runtime::Channel& channel, const Buffer& data) : Event(channel), data(data) {}
  // Needs the service channel's guard.
  void expect(const Call& call, Peer from);

  Buffer data;
  std::size_t sent = 0;        // The size at the sender.
  std::optional<Offer> offer;  // None if the data came with the signal.
  std::size_t filled = 0;      // By pieces.
};

}  // namespace vb::coll::async
