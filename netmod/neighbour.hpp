// What an endpoint can do besides messages if its peer is on this node.
#pragma once

#include <sys/uio.h>

#include <span>

#include "base/shared_copy.hpp"

namespace vb::netmod {

class Neighbour {
 public:
  using Runs = std::span<const iovec>;

  // How this process would make a single copy.
  enum class Copier : std::uint8_t {
    kernel,            // By `read` or `write`, while the peer has nothing else to copy.
    kernel_both_ways,  // The same, while it may have.
    loads,             // From the peer's memory, which is mapped here.
  };

  // Any thread may call all but the last two.

  // Whether the settings and the kernel let this process read and write the peer's memory.
  virtual bool is_accessible() = 0;
  // Whether to move the next `size` bytes by a single copy, and not in messages. That is so if the peer is
  // not polling this channel at present, or if one copy has proved faster than two. It may watch the peer for
  // a few microseconds.
  virtual bool calls_for_single_copy(std::size_t size, Copier copier) = 0;
  virtual void record_loads(CopyCost cost) = 0;
  // These copy between runs here and runs in the peer's process, with equal totals, and need none of the
  // peer's CPU. They return false if the kernel refuses, and may then have copied a part.
  virtual bool read(Runs to, Runs from) = 0;
  virtual bool write(Runs from, Runs to) = 0;
  // Ends the peer's sleep on this channel, as a message would.
  virtual void wake() = 0;

  // Says that this process will wait for the peer to handle the messages sent so far. If the peer is slow to
  // do so, its Context::wants_poll becomes true.
  virtual void expect_handling() = 0;
  // Says that this process holds a message back until its next poll. If that is slow to come, the peer makes
  // this process's Context::wants_poll true, as it does after a post that has answered `retry`.
  virtual void announce_backlog() = 0;

 protected:
  ~Neighbour() = default;
};

}  // namespace vb::netmod
