// A shuttle is a chunk-sized payload buffer that two ranks of a node pass back and forth: whichever rank has
// last received a message in it uses it for its own next message to the other.
//
// This saves cache misses. A core that refills a buffer which another core has just read must first
// invalidate every line in that core's cache, whereas the reader can write it at no such cost. If traffic
// runs only one way, the shuttles collect at the receiver, and the sender uses ordinary pool chunks. Every
// pair of a node has the same number.
#pragma once

#include "netmod/shm/layout.hpp"

namespace vb::netmod::shm {

// The shuttles that this rank holds for one neighbour, oldest first. Each PayloadRef is stored in the form in
// which this rank would send it.
class Shuttles {
 public:
  static constexpr std::size_t most_given = 8;  // The most shuttles that each rank of a pair contributes.
  // A shorter payload gains nothing, because its few cache misses overlap.
  static constexpr std::size_t least_payload = 512;

  bool empty() const { return first_ == end_; }
  PayloadRef take() { return refs_[first_++ % refs_.size()]; }
  void keep(PayloadRef received) {
    const bool own = received.kind == PayloadRef::receivers_shuttle;
    refs_[end_++ % refs_.size()] = {received.offset,
                                    own ? PayloadRef::senders_shuttle : PayloadRef::receivers_shuttle};
  }

 private:
  std::array<PayloadRef, 2 * most_given> refs_{};
  unsigned first_ = 0, end_ = 0;
};

}  // namespace vb::netmod::shm
