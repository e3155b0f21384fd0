// What travels between two processes of this netmod. Both have the same byte order.
#pragma once

#include "netmod/netmod.hpp"
#include "netmod/verbs/addressing.hpp"

namespace vb::netmod::verbs {

// Published through the launcher.
struct Address {
  Location location;
  std::uint64_t secret;  // Random, and known only to the job. A handshake must carry its receiver's.
  std::uint32_t qpn;     // Of the datagram queue pair.
  std::uint32_t psn;     // The first packet sequence number on each of its connections.
  // With librdmacm, where it listens, in network order. `qpn` and `psn` are then unused.
  std::uint32_t ip, port;
};

// What one end of a connection must know of the other.
struct QpInfo {
  Address address;
  Remote scratch;  // A word that the peer reads in order to flush its writes.
  std::uint32_t qpn;
  std::uint32_t credits;  // Messages that may be sent to it and not yet handled.
};

enum class Stage : std::uint32_t {
  created,    // The queue pair exists.
  connected,  // It can receive.
  ready,      // The peer's can receive too, so this end may send.
};

// Each end repeats a handshake with its stage until it is ready, and replies to every handshake of a peer
// that is not yet ready.
struct Handshake {
  static constexpr std::uint32_t current_version = 1;
  std::uint64_t secret;
  std::uint32_t version;
  Stage stage;
  Peer from;
  std::uint32_t channel;
  QpInfo qp_info;
};
static_assert(sizeof(Handshake) == 96, "no padding may leak, and the smallest MTU must hold it");

// Whether the adapter would take these numbers.
inline bool is_valid(const QpInfo& qp_info) {
  const auto& [location, secret, qpn, psn, ip, port] = qp_info.address;
  return (qp_info.qpn | qpn | psn) >> 24 == 0 && qp_info.qpn > 1 && qp_info.credits > 0 &&
         qp_info.credits <= 127 && location.mtu >= IBV_MTU_256 && location.mtu <= IBV_MTU_4096 &&
         location.reads > 0;
}

// A message is a Header and a payload, with this as its immediate data. An empty one only returns credits.
struct Immediate {
  static constexpr unsigned type_bits = 5, credit_bits = 7, sender_shift = type_bits + credit_bits;
  static constexpr std::uint32_t most_credits = (1U << credit_bits) - 1;
  static constexpr std::uint32_t most_peers = 1U << (32 - sender_shift);
  static_assert(message_types <= 1U << type_bits);

  static Immediate of(Peer sender, std::uint32_t credits, MessageType type) {
    return {sender << sender_shift | credits << type_bits | type};
  }
  MessageType type() const { return bits & ((1U << type_bits) - 1); }
  std::uint32_t credits() const { return bits >> type_bits & most_credits; }
  Peer sender() const { return bits >> sender_shift; }

  std::uint32_t bits;
};

}  // namespace vb::netmod::verbs
