// The layout of a process's shared segment. For each channel it holds a doorbell, one ring of slots for every
// neighbour to send into, and the pool of chunks from which this process sends payloads that do not fit a
// slot. The pool's last chunks are shuttles: chunks that belong to one pair of ranks, and that either of the
// two may fill (shuttles.hpp).
#pragma once

#include <atomic>

#include "base/lock.hpp"
#include "base/shared_memory.hpp"
#include "base/unix_socket.hpp"
#include "netmod/netmod.hpp"

namespace vb::netmod::shm {

// Processors fetch lines in aligned pairs, so words with different writers stay this far apart.
inline constexpr std::size_t separation = 2 * cache_line;
inline constexpr std::size_t largest_chunk = 32768;

// The location of a payload that does not fit its slot.
struct PayloadRef {
  enum Kind : std::uint32_t { pool_chunk, senders_shuttle, receivers_shuttle };
  std::uint32_t offset;  // Into the receiver's pool for `receivers_shuttle`, and otherwise into the sender's.
  Kind kind;
};

// One message in one cache line, with its payload or the PayloadRef of that.
struct alignas(cache_line) Slot {
  std::atomic<std::uint32_t> number;  // Of the message on this ring, from 1. Its store publishes the rest.
  std::uint16_t size;
  MessageType type;
  Header header;
  std::array<std::byte, 40> payload;
};
static_assert(sizeof(Slot) == cache_line && largest_chunk <= UINT16_MAX);

struct Ring {
  // The count of messages that the receiver has handled. It tells the sender which slots and chunks are free.
  alignas(separation) std::atomic<std::uint32_t> consumed;
  SharedMemory::Name sender;  // Written before the sender's entry in the sender list.
  Slot* slots() { return reinterpret_cast<Slot*>(this + 1); }
};

// How senders announce themselves to a channel's owner, and wake it. `armed` is nonzero while it may sleep.
struct Doorbell {
  alignas(separation) std::atomic<std::uint32_t> armed;
  std::atomic<std::uint32_t> senders;  // How many entries of the sender list are claimed.
  UnixAddress address;                 // A datagram to here wakes the owner.
  // The neighbours that have connected, in that order, each as its index plus one.
  std::atomic<std::uint32_t>* sender_list() {
    return reinterpret_cast<std::atomic<std::uint32_t>*>(this + 1);
  }
};

// The sizes of a segment's parts. They are stored at its start, because neighbours may have other settings.
struct Geometry {
  std::size_t neighbours, channels, slots, chunks, shuttles;
  std::size_t chunk_size;  // The same on the whole node, since shuttles go both ways.

  std::size_t ring_bytes() const { return sizeof(Ring) + slots * sizeof(Slot); }
  std::size_t rings_offset() const { return round_up(sizeof(Doorbell) + 4 * neighbours, separation); }
  std::size_t pool_offset() const { return round_up(rings_offset() + neighbours * ring_bytes(), chunk_size); }
  std::size_t channel_offset(std::size_t channel) const {
    return chunk_size + channel * (pool_offset() + (chunks + shuttles) * chunk_size);
  }
};

// One channel's part of a mapped segment.
class Area {
 public:
  Area(std::byte* segment, unsigned channel)
      : geometry(load<Geometry>(segment)), start_(segment + geometry.channel_offset(channel)) {}
  Doorbell& doorbell() const { return *reinterpret_cast<Doorbell*>(start_); }
  Ring& ring(std::size_t sender) const {
    return *reinterpret_cast<Ring*>(start_ + geometry.rings_offset() + sender * geometry.ring_bytes());
  }
  std::byte* pool() const { return start_ + geometry.pool_offset(); }

  const Geometry geometry;

 private:
  std::byte* start_;
};

}  // namespace vb::netmod::shm
