// Chunks that go back and forth between two neighbours.
//
// To write a chunk that its last reader still has in cache, a core must first take every line back. That
// reader can write it at no such cost. So a shuttle belongs to whoever received it last, and carries that
// rank's next long payload the other way. While traffic runs one way, the shuttles rest with the receiver.
#pragma once

#include "netmod/shm/layout.hpp"

namespace vb::netmod::shm {

// Those of a pair's shuttles that are at this end, oldest first, each placed as this end would send it.
class Shuttles {
 public:
  static constexpr unsigned most_given = 8;          // By each end.
  static constexpr std::size_t least_payload = 512;  // The lines of a shorter one are taken back all at once.

  bool empty() const { return first_ == end_; }
  PayloadRef take() { return places_[first_++ % places_.size()]; }
  void keep(PayloadRef received) {
    const bool own = received.kind == PayloadRef::receivers_shuttle;
    places_[end_++ % places_.size()] = {received.offset,
                                        own ? PayloadRef::senders_shuttle : PayloadRef::receivers_shuttle};
  }

 private:
  std::array<PayloadRef, std::size_t{2} * most_given> places_{};
  unsigned first_ = 0, end_ = 0;
};

}  // namespace vb::netmod::shm
