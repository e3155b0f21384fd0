// The layout of a process's shared segment. For each channel it holds a doorbell, one ring of slots for every
// neighbour to send into, and the pool of chunks from which this process sends payloads that do not fit a
// slot. The pool's last chunks are shuttles: chunks that belong to one pair of ranks, and that either of the
// two may fill (shuttles.hpp).
#pragma once

#include <atomic>

#include "base/lock.hpp"
#include "base/shared_copy.hpp"
#include "base/shared_memory.hpp"
#include "base/unix_socket.hpp"
#include "netmod/netmod.hpp"

namespace vb::netmod::shm {

// Processors fetch lines in aligned pairs, so words with different writers stay this far apart.
inline constexpr std::size_t separation = 2 * cache_line;
inline constexpr std::size_t largest_chunk = 32768;

// Payloads of this size or more may cycle through the whole pool. Shorter
// ones reuse a few chunks, because they would gain nothing and would pay for touching all the pool's pages.
inline constexpr std::size_t least_long_payload = 4096;

// The location of a payload that does not fit its slot.
struct PayloadRef {
  enum Kind : std::uint8_t { pool_chunk, senders_shuttle, receivers_shuttle };
  std::uint32_t offset;  // Into the receiver's pool for `receivers_shuttle`, and otherwise into the sender's.
  Kind kind;
  CopyTuner::Sample sample = CopyTuner::untimed;

  // Short payloads, long ones and those in shuttles each have a CopyTuner.
  static constexpr std::size_t tuners = 3;
  static std::size_t tuner_for(std::size_t size, bool in_shuttle) {
    return in_shuttle ? 2 : size >= least_long_payload ? 1 : 0;
  }
  std::size_t tuner_for(std::size_t size) const { return tuner_for(size, kind != pool_chunk); }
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

  // The rest seldom changes.

  // Whether every poll of the receiver looks at this ring. If not, the sender announces each message.
  alignas(separation) std::atomic<bool> polled;
  std::atomic<std::uint32_t> refused;  // The number of the last message that found no room.
  std::array<CopyTuner::ReadCosts, PayloadRef::tuners> read_costs;
  SharedMemory::Name sender;  // Written before the sender's `connected`.
  Slot* slots() { return reinterpret_cast<Slot*>(this + 1); }
};

// How senders get the attention of a channel's owner.
struct Doorbell {
  // Neighbour i announces a message by bit i % sender_bits of `news`. The last bit asks for a poll by the
  // owner's service thread.
  static constexpr std::size_t sender_bits = 63;
  static constexpr std::uint64_t poll_wanted = std::uint64_t{1} << sender_bits;
  static std::uint64_t bit_of(std::size_t neighbour) { return std::uint64_t{1} << neighbour % sender_bits; }

  // Several threads may count at once, since only a change matters.
  void beat() { heartbeat.store(heartbeat.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
  // `socket` is any datagram socket. If this fails, the owner's queue is full of wake-ups or it is gone.
  void wake_owner(int socket) const {
    sendto(socket, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL, address.get(), address.size());
  }
  [[gnu::noinline]] void ring(int socket) {
    if (armed.exchange(0) != 0) wake_owner(socket);
  }
  // For each neighbour, whether it has begun to use its ring. Reading an unused ring would allocate its page.
  std::atomic<bool>* connected() { return reinterpret_cast<std::atomic<bool>*>(this + 1); }

  alignas(separation) std::atomic<std::uint32_t> armed;  // Nonzero while the owner may sleep.
  UnixAddress address;                                   // A datagram to here wakes the owner.
  alignas(separation) std::atomic<std::uint64_t> news;
  alignas(
      separation) std::atomic<std::uint32_t> heartbeat;  // It changes while the owner attends the channel.
};

// The sizes of a segment's parts. Neighbours may have other settings.
struct Geometry {
  std::size_t neighbours, channels, slots, chunks;
  std::size_t shuttles_each;  // How many a rank contributes for each neighbour.
  std::size_t chunk_size;     // The same on the whole node, since shuttles go both ways.

  std::size_t ring_bytes() const { return sizeof(Ring) + slots * sizeof(Slot); }
  std::size_t rings_offset() const { return round_up(sizeof(Doorbell) + neighbours, separation); }
  std::size_t pool_offset() const { return round_up(rings_offset() + neighbours * ring_bytes(), chunk_size); }
  std::size_t channel_offset(std::size_t channel) const {
    return chunk_size + channel * (pool_offset() + (chunks + neighbours * shuttles_each) * chunk_size);
  }
};

// The start of a segment.
struct Preamble {
  Geometry geometry;
  // The owner's process has the random `key` at `key_address`, in memory of its own. That tells whether `pid`
  // names the owner in the reader's PID namespace too.
  std::int32_t pid;
  std::uint64_t key, key_address;
};

// One channel's part of a mapped segment.
class Area {
 public:
  Area(std::byte* segment, unsigned channel)
      : geometry(load<Geometry>(segment)),
        segment_(segment),
        start_(segment + geometry.channel_offset(channel)) {}
  const Preamble& preamble() const { return *reinterpret_cast<const Preamble*>(segment_); }
  Doorbell& doorbell() const { return *reinterpret_cast<Doorbell*>(start_); }
  Doorbell& service_doorbell() const { return Area(segment_, 0).doorbell(); }
  Ring& ring(std::size_t sender) const {
    return *reinterpret_cast<Ring*>(start_ + geometry.rings_offset() + sender * geometry.ring_bytes());
  }
  std::byte* pool() const { return start_ + geometry.pool_offset(); }

  const Geometry geometry;

 private:
  std::byte *segment_, *start_;
};

}  // namespace vb::netmod::shm
