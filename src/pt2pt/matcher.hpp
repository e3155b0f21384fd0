// MPI's matching rule in constant time: a message goes to the earliest posted receive that fits it, and a
// receive takes the earliest waiting message that fits it.
#pragma once

#include <array>
#include <vector>

#include "base/counter.hpp"
#include "base/list.hpp"
#include "mpi_types.h"
#include "protocol/envelope.hpp"

namespace vb::pt2pt {

using protocol::Envelope;

// A receive's shape says which parts of its envelope are wildcards. Every message fits exactly one envelope
// of each shape, so four hash lookups stand in for a search.
inline constexpr unsigned shapes = 4;
inline unsigned shape_of(Envelope envelope) {
  return (envelope.source == MPI_ANY_SOURCE ? 1 : 0) + (envelope.tag == MPI_ANY_TAG ? 2 : 0);
}
inline Envelope in_shape(Envelope envelope, unsigned shape) {
  return {envelope.context, (shape & 1) != 0 ? int{MPI_ANY_SOURCE} : envelope.source,
          (shape & 2) != 0 ? int{MPI_ANY_TAG} : envelope.tag};
}

struct Entry {
  Hook<Entry> hook;
  Envelope envelope;
};

// A hash table in which entries with equal envelopes keep their order.
class EntryTable {
 public:
  bool empty() const { return size_ == 0; }
  [[gnu::always_inline]] Entry* first(Envelope envelope) {
    Entry* entry = bucket(envelope).front();
    while (entry != nullptr && entry->envelope != envelope) entry = entry->hook.next;
    return entry;
  }
  [[gnu::always_inline]] void insert(Entry& entry) {
    if (++size_ > capacity_) [[unlikely]]
      resize();
    bucket(entry.envelope).push_back(entry);
  }
  void remove(Entry& entry) {
    --size_;
    bucket(entry.envelope).remove(entry);
  }
  std::vector<Entry*> all() const;
  // Fits the number of buckets to the entries. Without memory for that, the table stays as it is.
  void resize();

 private:
  List<Entry>& bucket(Envelope envelope) {
    // Fibonacci hashing spreads consecutive tags evenly; the other factors keep the three fields apart.
    const std::uint64_t mixed = envelope.context * 0xd6e8feb86659fd93 +
                                static_cast<std::uint32_t>(envelope.source) * 0xc2b2ae3d27d4eb4f +
                                static_cast<std::uint32_t>(envelope.tag) * 0x9e3779b97f4a7c15;
    return buckets_[mixed >> shift_];
  }

  std::vector<List<Entry>> buckets_{256};
  unsigned shift_ = 64 - 8;
  std::size_t size_ = 0, capacity_ = 128;
};

struct PostedReceive : Entry {
  std::uint64_t sequence;  // 0 until it is hashed.
};

struct WaitingMessage {
  std::array<Entry, shapes> entries;  // By shape. The first has the message's own envelope.
  std::uint64_t sequence;
  const Envelope& envelope() const { return entries[0].envelope; }
};

// Messages mostly arrive in the order of their receives. So a posted receive waits in a FIFO queue, and moves
// to the hash table only when a message fails to match it.
class Matcher {
 public:
  [[gnu::always_inline]] void post(PostedReceive& receive) {
    receive.sequence = 0;
    queued_.push_back(receive);
    posted_count_.add(1);
  }
  void unpost(PostedReceive& receive);
  // Removes and returns the receive that a message goes to, or null.
  PostedReceive* take_receive(Envelope message);
  // The same if that is the oldest receive, and has no wildcard; otherwise null.
  [[gnu::always_inline]] PostedReceive* take_oldest(Envelope message) {
    if (queued_.empty() || !hashed_.empty() || queued_.front()->envelope != message) return nullptr;
    posted_count_.subtract(1);
    return static_cast<PostedReceive*>(queued_.pop_front());
  }

  void add(WaitingMessage& message, Envelope envelope);
  void remove(WaitingMessage& message);
  // The message that a receive would take, or null.
  WaitingMessage* find_message(Envelope receive) { return waiting_.empty() ? nullptr : search(receive); }
  // From any thread.
  std::size_t posted_count() const { return posted_count_.get(); }
  // In the order of arrival.
  std::vector<WaitingMessage*> messages() const;
  void shrink() {
    hashed_.resize();
    waiting_.resize();
  }

 private:
  WaitingMessage* search(Envelope receive);
  void index(WaitingMessage& message, unsigned shape);

  List<Entry> queued_;  // These were all posted later than those in `hashed_`.
  RelaxedCounter posted_count_;
  EntryTable hashed_, waiting_;
  std::uint64_t sequence_ = 0;
  std::size_t hashed_wildcards_ = 0;
  // Messages are listed under a wildcard shape only once a receive of that shape has looked for one.
  std::array<bool, shapes> indexed_{true};
};

}  // namespace vb::pt2pt
