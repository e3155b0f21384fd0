// Bounds the memory of a channel's unexpected messages. The netmods' queues must keep draining, or one flood
// would block every other message. So a sender is throttled instead: it keeps its data and sends only RTS
// messages.
#pragma once

#include <limits>
#include <vector>

#include "base/probe.hpp"
#include "protocol/wire.hpp"

namespace vb::protocol {

// Used with the channel's guard held.
class FlowControl {
 public:
  // An unexpected message from `from` takes `bytes` of memory.
  void add(runtime::Channel& channel, runtime::Peer from, Priority priority, std::size_t bytes);
  void subtract(Priority priority, std::size_t bytes);
  // Lowers the limit to what is held now, until half of that has been received.
  void memory_ran_short() { ceiling_ = std::min(ceiling_, waiting_bytes.get()); }

  Gauge waiting_bytes;

 private:
  static constexpr std::size_t no_ceiling = std::numeric_limits<std::size_t>::max();
  std::size_t limit() const;
  bool exceeds(Priority priority, std::size_t limit) const;
  void release_senders();

  std::size_t library_bytes_ = 0;  // The part of `waiting_bytes` that has Priority::library.
  std::size_t ceiling_ = no_ceiling;
  runtime::ByPriority<std::vector<runtime::VirtualConnection*>> throttled_{};
};

}  // namespace vb::protocol
