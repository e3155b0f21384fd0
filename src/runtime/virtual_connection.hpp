// A VC is a channel's connection to one peer: the endpoint, and the sends that wait for room on it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "base/list.hpp"
#include "base/object.hpp"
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

// Something to send that may not fit at once. It ends with one call of `sent` or `abandoned`, after the VC
// has let go of it.
class Outgoing {
 public:
  // Sends as much as fits; true when nothing is left. A post that fails counts as one that did not fit.
  virtual bool advance(VirtualConnection& vc) = 0;
  virtual void sent() = 0;
  // The peer has failed.
  virtual void abandoned() = 0;
  // A poll calls this on the first entry of a backlog before it calls `advance`. Unlike `advance`, it may
  // poll the netmods.
  virtual void prepare_retry(VirtualConnection& /*vc*/) {}
  Hook<Outgoing> hook;
  Priority priority = Priority::control;

 protected:
  ~Outgoing() = default;
};

// The sends that wait for room on one VC. A VC has one only while it is not empty.
struct Backlog {
  ByPriority<List<Outgoing>> sends{};
  std::uint32_t queued = 0;  // The sum of their lengths.
  VirtualConnection* vc = nullptr;
  Hook<Backlog> hook;
};

// Used with the channel's lock held. A rank may have 100,000 of these, so it keeps little for an idle peer.
class VirtualConnection {
 public:
  // What the VCs of one channel and netmod have in common.
  struct Shared {
    Traffic& traffic;
    Channel& channel;
    netmod::Netmod& netmod;
    std::uint32_t commits = 0;  // Tells `drain` that a long message has advanced.
  };
  VirtualConnection(Shared& shared, netmod::Endpoint& endpoint)
      : endpoint(endpoint),
        max_single_message(
            std::min(endpoint.capabilities.max_payload, endpoint.capabilities.max_unfragmented)),
        peer(endpoint.peer),
        shared_(shared) {}

  Traffic& traffic() const { return shared_.traffic; }
  Channel& channel() const { return shared_.channel; }
  netmod::Netmod& netmod() const { return shared_.netmod; }
  std::size_t max_payload() const { return endpoint.capabilities.max_payload; }
  bool peer_exited() const { return !endpoint.usable() || endpoint.peer_exited(); }

  // With nothing waiting, a message may go straight to the endpoint and still keep its order.
  bool idle() const { return backlog_ == nullptr; }
  // Whether a message of this priority waits for room.
  bool has_queued(Priority priority) { return !idle() && !backlog_->sends[priority].empty(); }
  template <class H>
  [[gnu::always_inline]] bool try_send(Message type, const H& header, const void* payload, std::size_t size) {
    return endpoint.send(static_cast<netmod::MessageType>(type), std::bit_cast<netmod::Header>(header),
                         payload, size) == Post::done;
  }
  // Follows `endpoint.reserve`. False if the endpoint has failed.
  template <class H>
  [[gnu::always_inline]] bool commit(Message type, const H& header, std::size_t size) {
    ++shared_.commits;
    return endpoint.commit(static_cast<netmod::MessageType>(type), std::bit_cast<netmod::Header>(header),
                           size) == Post::done;
  }

  // For a protocol's own messages. What does not fit now is copied and queued, and what is for a peer that
  // has failed is dropped.
  template <class H>
  void send(Message type, const H& header, Bytes payload = {}, Priority priority = Priority::control) {
    if (idle() && send_or_drop(type, std::bit_cast<netmod::Header>(header), payload)) return;
    submit_copy(type, std::bit_cast<netmod::Header>(header), payload, priority);
  }
  // Advances `outgoing` now and in later polls, after all that was submitted with the same priority.
  void submit(Outgoing& outgoing);
  void withdraw(Outgoing& outgoing);
  // Call this when a transfer begins to wait for the peer. If the peer has failed already, the next poll ends
  // the wait.
  void check_peer();

  // The protocol layer's state for this peer, which is all zeros at first. It lies inside the VC so that a
  // short send touches one cache line.
  template <class State>
  State& protocol_state() {
    static_assert(sizeof(State) <= sizeof(protocol_state_) && std::is_trivial_v<State>);
    return *std::launder(reinterpret_cast<State*>(protocol_state_.data()));
  }

  netmod::Endpoint& endpoint;
  const std::uint32_t max_single_message;  // The most data that is sent without fragments.
  const Peer peer;
  std::unique_ptr<Attachment> protocol_attachment;  // For state that few peers need.

 private:
  friend class Channel;
  class CopiedMessage;

  bool send_or_drop(Message type, netmod::Header header, Bytes payload) {
    return (dispensable(type) && peer_exited()) || try_send(type, header, payload.data(), payload.size());
  }
  void submit_copy(Message type, netmod::Header header, Bytes payload, Priority priority);
  Outgoing* next_queued() const;
  void prepare_retry();
  // True if anything was sent.
  bool drain();
  void abandon_backlog();

  Shared& shared_;
  Backlog* backlog_ = nullptr;
  alignas(8) std::array<std::byte, 8> protocol_state_{};
};

}  // namespace vb::runtime
