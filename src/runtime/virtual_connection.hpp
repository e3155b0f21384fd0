// A channel's connection to one peer: the endpoint, and the sends that wait for room on it.
#pragma once

#include <array>
#include <bit>

#include "base/list.hpp"
#include "runtime/messages.hpp"
#include "runtime/traffic.hpp"

namespace vb::runtime {

using netmod::Peer;
using netmod::Post;

class Channel;
class VirtualConnection;

// Messages of one priority leave in order, and overtake those of a later priority that wait for room. So
// nothing that the library sends for itself waits behind the application's data.
enum class Priority : std::uint8_t { control, library, user };
inline constexpr std::size_t priorities = 3;

// One T for each priority.
template <class T>
struct ByPriority : std::array<T, priorities> {
  T& operator[](Priority priority) { return this->data()[static_cast<std::size_t>(priority)]; }
};

// Something to send that may not fit at once.
class Outgoing {
 public:
  // Sends as much as fits; true when nothing is left.
  virtual bool advance(VirtualConnection& vc) = 0;
  // Called once after that, when the VC has let go of the object.
  virtual void sent() = 0;
  Hook<Outgoing> hook;
  Priority priority = Priority::control;

 protected:
  ~Outgoing() = default;
};

// Used with the channel's lock held.
class VirtualConnection {
 public:
  VirtualConnection(Channel& channel, Peer peer, netmod::Netmod& netmod, netmod::Endpoint& endpoint)
      : endpoint(endpoint),
        max_payload(netmod.limits().max_payload),
        traffic(Traffic::of(channel, netmod.name())),
        channel(channel),
        netmod(netmod),
        peer(peer) {}

  // With nothing waiting, a message may go straight to the endpoint and still keep its order.
  bool idle() const { return queued_ == 0; }
  // Whether a message of this priority waits for room.
  bool has_queued(Priority priority) { return !backlog_[priority].empty(); }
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

  // For a protocol's own messages. It always succeeds: what does not fit now is copied and queued.
  template <class H>
  void send(Message type, const H& header, Bytes payload = {}, Priority priority = Priority::control) {
    if (idle() && send_or_drop(type, std::bit_cast<netmod::Header>(header), payload)) return;
    submit_copy(type, std::bit_cast<netmod::Header>(header), payload, priority);
  }
  // Advances `outgoing` now and in later polls, after all that was submitted with the same priority.
  void submit(Outgoing& outgoing);
  void withdraw(Outgoing& outgoing);
  // True if anything was sent.
  bool drain();

  // A sender learns that it is throttled only by polling, and sends that finish at once never poll. So each
  // eager message is charged to a budget, and none may go once that is spent.
  bool has_eager_budget() const { return eager_budget_ > 0; }
  void charge_eager(std::size_t size) { eager_budget_ -= static_cast<std::int32_t>(size + eager_overhead); }
  // If the budget is spent, handles the messages that have arrived and restores it. Every poll does so for
  // a VC with a backlog. Not from a handler or a task.
  void renew_eager_budget();

  netmod::Endpoint& endpoint;
  const std::size_t max_payload;
  Traffic& traffic;
  // The matching layer's state, kept here to share the VC's cache line.
  std::uint8_t throttled = 0;   // A bit for each priority in which the peer wants no unrequested data.
  std::uint8_t throttling = 0;  // The same for what this process has asked of the peer.

 private:
  class CopiedMessage;
  static constexpr std::int32_t full_eager_budget = 512 << 10;
  static constexpr std::size_t eager_overhead = 256;  // About what an unexpected message's envelope takes.

  bool send_or_drop(Message type, netmod::Header header, Bytes payload) {
    return (dispensable(type) && endpoint.closed()) || try_send(type, header, payload.data(), payload.size());
  }
  void submit_copy(Message type, netmod::Header header, Bytes payload, Priority priority);
  Outgoing* next_queued() const;

  std::int32_t eager_budget_ = full_eager_budget;
  std::uint32_t queued_ = 0;  // The sum of the backlogs' lengths.
  ByPriority<List<Outgoing>> backlog_{};
  bool listed_ = false;  // Whether `hook` is in use.
  std::uint32_t commits_ = 0;
  friend class Channel;

 public:
  ByPriority<void*> arriving{};  // Where the rest of a message that comes in pieces goes.
  Hook<VirtualConnection> hook;  // Among the channel's stalled VCs.
  Channel& channel;
  netmod::Netmod& netmod;
  const Peer peer;
};

}  // namespace vb::runtime
