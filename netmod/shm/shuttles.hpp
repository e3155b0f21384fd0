// A shuttle is a chunk-sized payload buffer that two ranks of a node pass back and forth: whichever rank has
// last received a message in it uses it for its own next message to the other.
//
// This saves cache misses. A core that refills a buffer which another core has just read must first
// invalidate every line in that core's cache, whereas the reader can write it at no such cost. If traffic
// runs only one way, the shuttles collect at the receiver, and the sender uses ordinary pool chunks. Every
// pair of a node has the same number.
#pragma once

#include <utility>

#include "netmod/shm/layout.hpp"

namespace vb::netmod::shm {

// The shuttles that this rank holds for one neighbour. Each PayloadRef is stored in the form in
// which this rank would send it.
class Shuttles {
 public:
  static constexpr std::size_t most_given = 8;  // The most shuttles that each rank of a pair contributes.
  // A shorter payload gains nothing, because its few cache misses overlap.
  static constexpr std::size_t least_payload = 512;

  bool empty() const { return count_ == 0; }
  // Only the bytes that a shuttle has just brought are in this rank's cache, so the best one has brought as
  // many as it is to take.
  PayloadRef take(std::size_t size) {
    const auto misfit = [size](const Held& held) {
      return held.size > size ? held.size - size : size - held.size;
    };
    Held* best = &held_[--count_];
    for (Held* each = best; each != held_.data() && best->size != size;) {
      if (misfit(*--each) < misfit(*best)) best = each;
    }
    return std::exchange(*best, held_[count_]).place;
  }
  void keep(PayloadRef received, std::uint32_t size) {
    const bool own = received.kind == PayloadRef::receivers_shuttle;
    held_[count_++] = {{received.offset, own ? PayloadRef::senders_shuttle : PayloadRef::receivers_shuttle},
                       size};
  }

 private:
  struct Held {
    PayloadRef place;
    std::uint32_t size;
  };
  std::array<Held, 2 * most_given> held_{};
  std::size_t count_ = 0;
};

}  // namespace vb::netmod::shm
