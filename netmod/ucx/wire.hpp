// What travels between two processes of this netmod, each frame as one UCP active message.
#pragma once

#include "netmod/netmod.hpp"

namespace vb::netmod::ucx {

inline constexpr std::size_t max_payload = 32768;
inline constexpr Capabilities ucx_capabilities{.max_payload = max_payload,
                                               .max_segments = 16,
                                               .max_transfer = 1 << 30,
                                               .atomics = true,
                                               .max_eager = 8192};

struct Frame {
  enum class Kind : std::uint8_t {
    hello,       // The first frame. It carries the sender's address, so that no answer needs the launcher.
    message,     // For the receiver's context of `channel`.
    credit,      // That context has handled messages of `header.first` bytes, counted by `length`.
    ask_key,     // For the region whose Key is `header.first`.
    key,         // The answer: a Range and UCX's packed key, or nothing if there is no such region.
    forget_key,  // The region is gone.
    atomic,      // An Atomic follows, for the region whose Key is `header.second`.
    old_value,   // The answer, in `header.second`. Both have the caller's Operation in `header.first`.
    ask_receipt,
    receipt,  // Repeats the question's header, once all frames before the question have arrived.
  };
  // Includes the payload, and padding that aligns the next frame in a queue.
  std::size_t length() const { return sizeof(Frame) + round_up(size, alignof(Frame)); }

  Kind kind;
  std::uint8_t channel = 0;
  MessageType type = 0;
  std::uint8_t unused = 0;
  std::uint32_t size = 0;  // Of the payload, which follows.
  Header header{};
  Peer from = 0;
  std::uint32_t number = 0;  // UCP keeps no order, so the frames to each peer are counted from 0.
};
static_assert(sizeof(Frame) == 32, "no padding may leak");

// UCX's own atomics are not used. Recent versions have none on an endpoint that reports errors, unless the
// adapter does them, and an adapter's are not atomic with those of a peer that comes over TCP.
struct Atomic {
  std::uint64_t address, operand, swap;
  // If nonzero, this is a compare-and-swap against `operand`; otherwise `operand` is added.
  std::uint64_t compares;
};

// Whether these bytes are one frame from a job of `peers` ranks to a process with that many channels.
inline bool is_frame(Bytes bytes, std::uint32_t peers, std::size_t channels) {
  if (bytes.size() < sizeof(Frame)) return false;
  const auto frame = load<Frame>(bytes.data());
  return frame.size == bytes.size() - sizeof frame && frame.kind <= Frame::Kind::receipt &&
         frame.from < peers && frame.type < message_types && frame.channel < channels &&
         (frame.kind != Frame::Kind::hello || frame.size != 0) &&
         (frame.kind != Frame::Kind::atomic || frame.size == sizeof(Atomic));
}

struct Range {
  std::uint64_t start, end;
};

// Calls `visit(frame, payload)` for frames that lie one after another.
template <class Visit>
void for_each_frame(Bytes queue, Visit visit) {
  while (!queue.empty()) {
    const auto frame = load<Frame>(queue.data());
    visit(frame, queue.subspan(sizeof(Frame), frame.size));
    queue = queue.subspan(frame.length());
  }
}

}  // namespace vb::netmod::ucx
