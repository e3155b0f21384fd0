// The point-to-point protocols. A message takes one of three ways, by its size and mode:
//
//   eager   eager(Envelope, data)
//   stream  stream_start(Envelope, size), then fragment(DataHeader, data)..., with no other stream of the
//   same
//           priority between
//   RTS   RTS(Envelope, Rts); once a receive matches, the receiver either
//           - has the data from the RTS, or reads it by RDMA, and answers finish(Fin), or
//           - answers pull(Cts, length), for which the sender sends fragment(DataHeader, data)...
//
// An RTS that no receive has matched is withdrawn by cancel(Cancel), which is
// answered by finish. throttle(Throttle) asks a sender to use only RTS messages, or releases it.
#pragma once

#include <cstdint>

#include "comm/comm.hpp"
#include "pt2pt/envelope.hpp"

namespace vb::pt2pt {

using runtime::Priority;

// A context has one priority, so messages that could match the same receive keep their order.
inline Priority priority_of(Envelope envelope) {
  return envelope.context % comm::traffic_kinds == comm::point_to_point ? Priority::user : Priority::library;
}
inline std::uint8_t bit_of(Priority priority) { return 1 << static_cast<int>(priority); }

// The address of a Transfer, meaningful only in the process that it came from.
using Token = std::uint64_t;

struct Rts {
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

struct DataHeader {
  Token receiver;  // In a stream, whose sender does not know it, the stream's Priority stands here.
  std::uint64_t offset;
};

struct Cts {
  Token sender, receiver;
};

struct Fin {
  Token sender;
  std::uint64_t cancelled;
};

struct Cancel {
  Token sender;
  std::uint64_t unused = 0;
};

struct Throttle {
  std::uint64_t priorities;  // The bits of those that are throttled from now on.
  std::uint64_t unused = 0;
};

}  // namespace vb::pt2pt
