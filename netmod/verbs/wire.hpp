// What travels between two processes of this netmod. Both have the same byte order.
#pragma once

#include "netmod/netmod.hpp"
#include "netmod/verbs/addressing.hpp"

namespace vb::netmod::verbs {

// The UD queue pair of one channel, for messages. It is all zeros if the channel has none.
struct UdAddress {
  std::uint32_t qpn : 24;
  std::uint32_t mtu : 8;  // An ibv_mtu: the size of its receive buffers.
};

// Where one channel of a process is reached, on one rail.
struct Address {
  Location location;
  std::uint64_t secret;  // Random, and known only to the job. A datagram must carry its receiver's.
  std::uint32_t qpn;     // Of the queue pair for handshakes.
  UdAddress ud;
  // With librdmacm, where it listens, in network order. `qpn` is then unused.
  std::uint32_t ip, port;
};

// Where datagrams reach a channel on its second rail. It is all zeros if they do not.
struct SecondRail {
  Location location;
  UdAddress ud;
  std::uint32_t unused;
};

// Stands for the sender's rank if it belongs to another job. The receiver then knows it by its secret.
inline constexpr Peer of_remote_job = std::numeric_limits<Peer>::max();

// Whether the adapter would take these numbers.
inline bool is_valid(const Address& address) {
  const Location& location = address.location;
  return address.qpn >> 24 == 0 && address.ud.mtu <= IBV_MTU_4096 && location.mtu >= IBV_MTU_256 &&
         location.mtu <= IBV_MTU_4096 && location.reads > 0;
}

// What one end of a connection must know of the other.
struct QpInfo {
  Remote scratch;  // A word that the peer reads in order to flush its writes.
  std::uint32_t qpn;
  std::uint32_t psn;  // The first packet sequence number. It is random, since queue pair numbers are reused.
  std::uint32_t serial;  // Never 0, and different for each queue pair that the process makes.
  std::uint32_t index;   // Messages on the connection carry this, so that their receiver finds it.
};

inline bool is_valid(const QpInfo& qp_info) {
  return (qp_info.qpn | qp_info.psn) >> 24 == 0 && qp_info.qpn > 1 && qp_info.serial != 0 &&
         qp_info.index >> 16 == 0;
}

enum class Stage : std::uint32_t {
  created,    // The queue pair exists.
  connected,  // It can receive.
  ready,      // The peer's can receive too, so this end may send.
  // The next two are only answers.
  busy,   // There is no queue pair to spare. The sender may call back when it has one.
  gone,   // The sender's queue pair of that serial number does not exist any more.
  nudge,  // The sender's datagrams have no answer, perhaps because that channel has no buffer left for them.
  probe,  // It shows a process of another job that the sender reaches it.
};

// Each end repeats a handshake with its stage until it is ready, and answers every handshake of a peer that
// is not yet ready.
struct Handshake {
  static constexpr std::uint16_t current_version = 3;
  std::uint64_t secret;
  std::uint16_t version;
  // Whether the sender will repeat the request until it is granted. Otherwise it gives up at the first
  // `busy`.
  std::uint16_t insists;
  Stage stage;
  Peer from;
  std::uint32_t channel;
  Address address;
  QpInfo qp_info;
  std::uint64_t peer_serial;  // Of the receiver's queue pair, or 0 if the sender does not know that.
  SecondRail second_rail;
};
static_assert(sizeof(Handshake) == 144, "no padding may leak, and the smallest MTU must hold it");

// A message on a connection is a Header and a payload, with this as its immediate data.
struct Immediate {
  static constexpr unsigned type_bits = 5, credit_bits = 7, index_shift = 16;
  static constexpr std::uint32_t most_credits = (1U << credit_bits) - 1;
  static constexpr std::uint32_t last_credit = 1U << (type_bits + credit_bits);  // The sender has no more.
  // The lowest bits of the message's number on its connection.
  static constexpr std::uint32_t sequence_step = 2 * last_credit, sequence_mask = 7 * sequence_step;
  static_assert(8 * sequence_step == 1U << index_shift);
  static_assert(message_types <= 1U << type_bits);

  static Immediate of(std::uint32_t index, std::uint32_t credits, MessageType type) {
    return {index << index_shift | credits << type_bits | type};
  }
  MessageType type() const { return bits & ((1U << type_bits) - 1); }
  std::uint32_t credits() const { return bits >> type_bits & most_credits; }
  bool has_number(std::uint32_t number) const {
    return ((bits ^ number * sequence_step) & sequence_mask) == 0;
  }
  static std::uint32_t next_number(std::uint32_t bits) {
    return (bits & ~sequence_mask) | ((bits + sequence_step) & sequence_mask);
  }
  std::uint32_t index() const { return bits >> index_shift; }

  std::uint32_t bits;
};

// The types of the empty messages, which the netmod sends for itself. credits.cpp has the first three.
enum class Control : MessageType {
  grant,   // Here are so many credits.
  recall,  // Give up so many credits, if you have them.
  refund,  // So many credits are given up. This message spends one more.
  close,   // Everything that the sender has posted is complete, and it will post no more data.
};

// What follows a DatagramHeader: a Header and a payload. All kinds after the first two are the tunnel's.
enum class DatagramKind : std::uint8_t {
  message,
  ping,     // It only asks to be acknowledged.
  receipt,  // The payload is a Receipt.
  reply,    // To the oldest read or atomic that has none. The header has a Status.
  // Of a message with its Header. The header says whether this is the last.
  fragment,
  // The header has the address, and then the key with the size of the reply in its upper half.
  write,
  read,
  fetch_add,
  compare_swap,
};

// Whether it must be handled after the messages of an earlier connection.
inline bool follows_connection(DatagramKind kind) {
  return kind == DatagramKind::message || kind >= DatagramKind::fragment;
}

// Begins each datagram of ud_transport.hpp. It stands alone if it only acknowledges.
struct DatagramHeader {
  std::uint64_t secret;
  Address sender;  // With these two the receiver can answer without asking the launcher.
  SecondRail second_rail;
  Peer from;
  std::uint32_t sequence;
  std::uint32_t ack;  // The sequence number that the sender expects next.
  DatagramKind kind;
  MessageType type;
  bool from_second_rail : 1;
  bool answers : 1;     // A datagram of the receiver's has come by this path.
  bool port_down : 1;   // The sender's first port is down.
  bool has_warned : 1;  // See PortWatch.
  std::uint8_t unused_bits : 4;
  std::uint8_t unused;
};
static_assert(sizeof(DatagramHeader) == 104, "no padding may leak, and the payload must be aligned");

// What one end of a broken connection has received on it. That end has stopped its queue pair.
struct Receipt {
  std::uint32_t serial, peer_serial;
  std::uint32_t messages, packets;  // They may wrap, the second at 24 bits.
  std::uint32_t rail : 3;
  // If not, the sender has never used that connection or has closed it in order, and gets no answer.
  bool exists : 1;
  bool counts_packets : 1;  // Whether its adapter has told it `packets`.
  bool had_error : 1;
  std::uint32_t unused : 26;
};
static_assert(sizeof(Receipt) == 20, "no padding may leak");

}  // namespace vb::netmod::verbs
