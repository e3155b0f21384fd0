// The point-to-point protocols. A message takes one of three ways, by its size and mode:
//
//   eager   eager(Envelope, data)
//   stream  stream_start(Envelope, size), then piece(Piece, data)... with nothing else between
//   offer   offer(Envelope, Offer); once a receive matches, the receiver either
//           - has the data from the offer, or reads it by RDMA, and answers finish(Finish), or
//           - answers pull(Pull, length), for which the sender sends piece(Piece, data)...
//
// An offer that no receive has matched is withdrawn by cancel(Envelope, the sender's token), which is
// answered by finish. throttle(Throttle) asks a sender to use only offers, or releases it.
#pragma once

#include <cstdint>

namespace vb::pt2pt {

// The address of a Transfer, meaningful only in the process that it came from.
using Token = std::uint64_t;

struct Offer {
  enum class Form : std::uint32_t {
    bare,
    with_data,      // The data follows.
    with_segments,  // `segments` remote segments follow.
    with_list,      // One segment follows, which holds `segments` more.
  };
  std::uint64_t size;
  Token sender;
  std::uint64_t segments;
  Form form;
  std::uint32_t unused = 0;
};

struct Piece {
  Token receiver;  // 0 in a stream, whose sender does not know it.
  std::uint64_t offset;
};

struct Pull {
  Token sender, receiver;
};

struct Finish {
  Token sender;
  std::uint64_t cancelled;
};

struct Throttle {
  std::uint64_t on, unused = 0;
};

}  // namespace vb::pt2pt
