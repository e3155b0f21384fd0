// The types of active message, in one place: their numbers travel between processes, and so must be constants
// that do not collide.
#pragma once

#include <bit>

#include "netmod/netmod.hpp"

namespace vb::runtime {

enum class Message : netmod::MessageType {
  // Matched messages; see protocol/wire.hpp.
  eager,
  stream_start,
  data,
  rts,
  cts,
  fin,
  cancel,
  throttle,
  no_data,
  // One-sided operations that need the target's CPU.
  rma_request,
  rma_reply,
  rma_failure,
  // Shared file pointers.
  file_question,
  file_answer,
  // The end of a communicator; see pt2pt/quiesce.hpp.
  end_query,
  end_reply,
  // The end of the job.
  job_barrier,
  // The size of a collective that waits for long; see coll/size_check.hpp.
  collective_size,
  // Fault tolerance; see fault/agreements.hpp and pt2pt/faults.hpp.
  agreement,
  revocation,
  count
};
static_assert(static_cast<std::size_t>(Message::count) <= netmod::message_types);

// Whether the message may be sent to a peer that has ended in good order, and is then of no use.
constexpr bool dispensable(Message type) {
  return type == Message::throttle || type == Message::cancel || type == Message::end_query ||
         type == Message::end_reply || type == Message::collective_size || type == Message::revocation;
}

class Channel;
inline constinit netmod::Receiver message_handlers;

// Declared at namespace scope, makes `handler(Channel&, Peer, H, Bytes)` receive a type on every channel.
// H is any 16-byte struct. The handler runs with the channel's lock held.
template <auto handler>
struct OnMessage {
  explicit OnMessage(Message type) { install(type, handler); }

 private:
  template <class C, class H>
  static void install(Message type, void (* /*handler*/)(C&, netmod::Peer, H, Bytes)) {
    message_handlers.handlers[static_cast<std::size_t>(type)] = [](netmod::Receiver& self, netmod::Peer from,
                                                                   netmod::Header header, Bytes payload) {
      handler(static_cast<C&>(self), from, std::bit_cast<H>(header), payload);
    };
  }
};

}  // namespace vb::runtime
