// A channel's connection to one peer: the endpoint, and the sends that wait for room on it.
#pragma once

#include <bit>

#include "base/list.hpp"
#include "runtime/messages.hpp"
#include "runtime/traffic.hpp"

namespace vb::runtime {

using netmod::Peer;
using netmod::Post;

class Channel;
class Link;

// Something to send that may not fit at once.
class Outgoing {
 public:
  // Sends as much as fits; true when nothing is left.
  virtual bool advance(Link& link) = 0;
  // Called once after that, when the link has let go of the object.
  virtual void sent() = 0;
  Hook<Outgoing> hook;

 protected:
  ~Outgoing() = default;
};

// Used with the channel's lock held.
class Link {
 public:
  Link(Channel& channel, Peer peer, netmod::Netmod& netmod, netmod::Endpoint& endpoint)
      : endpoint(endpoint),
        max_payload(netmod.limits().max_payload),
        traffic(Traffic::of(channel, netmod.name())),
        channel(channel),
        netmod(netmod),
        peer(peer) {}

  // With nothing waiting, a message may go straight to the endpoint and still keep its order.
  bool idle() const { return backlog_.empty(); }
  template <class H>
  bool try_send(Message type, const H& header, const void* payload, std::size_t size) {
    return endpoint.send(static_cast<netmod::MessageType>(type), std::bit_cast<netmod::Header>(header),
                         payload, size) == Post::done;
  }
  // Follows `endpoint.reserve`.
  template <class H>
  void commit(Message type, const H& header, std::size_t size) {
    endpoint.commit(static_cast<netmod::MessageType>(type), std::bit_cast<netmod::Header>(header), size);
    ++commits_;
  }

  // Always succeeds, in order: what does not fit now is copied and queued.
  template <class H>
  void send(Message type, const H& header, Bytes payload = {}) {
    if (idle() && try_send(type, header, payload.data(), payload.size())) return;
    queue_copy(type, std::bit_cast<netmod::Header>(header), payload);
  }
  // Advances `outgoing` now and in later polls, after everything submitted before it.
  void submit(Outgoing& outgoing);
  void withdraw(Outgoing& outgoing);
  // True if anything was sent.
  bool drain();

  netmod::Endpoint& endpoint;
  const std::size_t max_payload;
  Traffic& traffic;
  // The matching layer's state, kept here to share the link's cache line.
  bool throttled = false;    // The peer has asked for no more unrequested data.
  bool throttling = false;   // This process has asked that of the peer.
  void* arriving = nullptr;  // Where the rest of a message that comes in pieces goes.

 private:
  void queue_copy(Message type, netmod::Header header, Bytes payload);
  void queue(Outgoing& outgoing);
  List<Outgoing> backlog_;
  bool listed_ = false;  // Among the channel's stalled links.
  std::uint32_t commits_ = 0;
  friend class Channel;

 public:
  Channel& channel;
  netmod::Netmod& netmod;
  const Peer peer;
};

}  // namespace vb::runtime
