#include "protocol/flow_control.hpp"

#include "base/log.hpp"
#include "base/memory_reserve.hpp"
#include "base/setting.hpp"
#include "protocol/peer_state.hpp"

namespace vb::protocol {
namespace {

IntegerSetting unexpected_limit{
    Category::pt2pt,
    "unexpected_limit",
    256 << 20,
    {1024, std::int64_t{1} << 40},
    "Memory, per channel, for messages that arrive before their receive. Beyond it, "
    "senders wait for their receives until half of it is free.",
    Change::any_time};
Counter throttles{Category::pt2pt, "throttled_senders",
                  "Times that a sender was made to wait for its receives."};

// Each time the unexpected bytes pass a multiple of this, the system's free memory is checked.
constexpr std::size_t memory_check_interval = 1 << 20;

void set_throttling(VirtualConnection& vc, std::uint8_t priorities) {
  VB_LOG(protocol, "rank {}: {}", vc.peer,
         priorities > PeerState::of(vc).throttling
             ? "throttled, because unexpected messages exceed VERBENA_UNEXPECTED_LIMIT or the free memory"
             : "released from a throttle");
  PeerState::of(vc).throttling = priorities;
  vc.send(runtime::Message::throttle, Throttle{priorities});
}

void on_throttle(runtime::Channel& channel, runtime::Peer from, Throttle throttle, Bytes /*none*/) {
  PeerState::of(channel.vc(from)).throttled = static_cast<std::uint8_t>(throttle.priorities);
}
const runtime::OnMessage<on_throttle> throttle_handler(runtime::Message::throttle);

}  // namespace

void renew_eager_budget(VirtualConnection& vc) {
  if (PeerState::of(vc).has_eager_budget()) return;
  // A THROTTLE from the peer may be queued behind many of its other messages.
  constexpr int most_polls = 1024;
  for (int polls = 0; polls < most_polls && vc.channel().poll_netmods();) ++polls;
  PeerState::of(vc).eager_spent = 0;
}

std::size_t FlowControl::limit() const { return std::min(unexpected_limit.size(), ceiling_); }

// The library's messages always have an eighth of the limit, so that the application's cannot throttle them.
bool FlowControl::exceeds(Priority priority, std::size_t limit) const {
  return waiting_bytes.get() > limit && (priority == Priority::user || library_bytes_ > limit / 8);
}

void FlowControl::add(runtime::Channel& channel, runtime::Peer from, Priority priority, std::size_t bytes) {
  const std::size_t before = waiting_bytes.get();
  if (before % memory_check_interval + bytes >= memory_check_interval && memory_is_short()) [[unlikely]]
    memory_ran_short();
  waiting_bytes.add(bytes);
  if (priority == Priority::library) library_bytes_ += bytes;
  if (!exceeds(priority, limit())) [[likely]]
    return;
  VirtualConnection& vc = channel.vc(from);
  if ((PeerState::of(vc).throttling & bit_of(priority)) != 0) return;
  set_throttling(vc, PeerState::of(vc).throttling | bit_of(priority));
  throttled_[priority].push_back(&vc);
  throttles.add_on(channel.index);
}

void FlowControl::subtract(Priority priority, std::size_t bytes) {
  VB_ASSERT(library_bytes_ <= waiting_bytes.get() &&
            bytes <= (priority == Priority::library ? library_bytes_ : waiting_bytes.get() - library_bytes_));
  waiting_bytes.subtract(bytes);
  if (priority == Priority::library) library_bytes_ -= bytes;
  if (!throttled_[Priority::user].empty() || !throttled_[Priority::library].empty() || ceiling_ != no_ceiling)
      [[unlikely]]
    release_senders();
}

void FlowControl::release_senders() {
  for (const Priority priority : {Priority::library, Priority::user}) {
    if (exceeds(priority, limit() / 2)) continue;
    for (VirtualConnection* vc : std::exchange(throttled_[priority], {}))
      set_throttling(*vc, PeerState::of(*vc).throttling & ~bit_of(priority));
  }
  if (ceiling_ == no_ceiling || waiting_bytes.get() > ceiling_ / 2) return;
  ceiling_ = no_ceiling;
  hold_memory_reserve();
}

}  // namespace vb::protocol
