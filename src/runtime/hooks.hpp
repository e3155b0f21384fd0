// The only calls from the runtime up into the layers above it, besides message handlers and a channel's
// Client. Each layer sets its own, so the runtime needs none of their headers.
#pragma once

#include <atomic>
#include <string>

#include "netmod/netmod.hpp"

namespace vb::runtime {

class Channel;

struct Hooks {
  // These two may be null. They run now and then in every wait, on an application's thread with no lock held.
  std::atomic<bool (*)()> poll_generalized_requests{nullptr};  // True if one has finished.
  std::atomic<void (*)()> deliver_tool_events{nullptr};

  // These four are set before `main`.
  void (*after_long_wait)() = nullptr;       // Once in a wait that lasts for seconds, with no lock held.
  std::string (*describe_wait)() = nullptr;  // The call's arguments, then each unfinished message.
  bool (*is_connected)(netmod::Peer peer) = nullptr;  // Whether a communicator has that process in it.
  // With the guard: ends the operations that settled failures and revocations have hit.
  void (*review_faults)(Channel& channel) = nullptr;
};
inline constinit Hooks hooks;

}  // namespace vb::runtime
