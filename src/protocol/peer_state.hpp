// What the protocols keep for each VC.
#pragma once

#include "protocol/wire.hpp"

namespace vb::protocol {

// Where the fragments of a message go.
class FragmentTarget {
 public:
  virtual void store_fragment(std::size_t offset, Bytes fragment) = 0;

 protected:
  ~FragmentTarget() = default;
};

inline std::uint8_t bit_of(Priority priority) { return 1 << static_cast<int>(priority); }

struct PeerState {
  static PeerState& of(VirtualConnection& vc) { return vc.protocol_state<PeerState>(); }

  // A sender learns that it is throttled only by polling, and sends that finish at once never poll. So each
  // eager message is charged to a budget, and none may go once that is spent.
  static constexpr std::uint32_t eager_budget = 512 << 10;
  static constexpr std::size_t eager_overhead = 256;  // About what an unexpected message's envelope takes.
  bool has_eager_budget() const { return eager_spent < eager_budget; }
  void charge_eager(std::size_t size) { eager_spent += static_cast<std::uint32_t>(size + eager_overhead); }

  std::uint32_t eager_spent;
  std::uint8_t throttled;   // A bit for each priority in which the peer has asked for rendezvous only.
  std::uint8_t throttling;  // The same for what this process has asked of the peer.
};

// Where the remaining fragments of each priority's incoming stream go.
struct IncomingStreams : Attachment, runtime::ByPriority<FragmentTarget*> {
  static IncomingStreams& of(VirtualConnection& vc) {
    if (!vc.protocol_attachment) [[unlikely]]
      vc.protocol_attachment = std::make_unique<IncomingStreams>();
    return static_cast<IncomingStreams&>(*vc.protocol_attachment);
  }
};

// If the budget is spent, handles the messages that have arrived and restores it. Not from a handler or a
// task.
void renew_eager_budget(VirtualConnection& vc);

}  // namespace vb::protocol
