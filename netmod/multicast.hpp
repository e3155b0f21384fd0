// Datagrams that the switches copy to every member of a group, perhaps the sender too. They may be lost,
// repeated or reordered, and anybody may send to the group. The caller serialises the use of a membership.
#pragma once

#include "base/bytes.hpp"

namespace vb::netmod {

class Multicast {
 public:
  static constexpr std::size_t least_datagram = 1024;

  virtual ~Multicast() = default;
  // Poll this until it is true before calling anything else. Throws if the group cannot be joined.
  virtual bool joined() = 0;
  virtual std::size_t max_datagram() const = 0;

  // Returns room for one datagram, which `commit` must then send. Null means retry.
  virtual std::byte* reserve() = 0;
  virtual void commit(std::size_t size) = 0;
  // Whether every datagram has left this process. Waiting for that does not depend on the other members.
  virtual bool drained() = 0;

  // The oldest datagram, which stays until `pop`. Empty if there is none.
  virtual Bytes peek() = 0;
  virtual void pop() = 0;
};

}  // namespace vb::netmod
