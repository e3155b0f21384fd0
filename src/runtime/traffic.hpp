// Counts the messages that a channel has sent over one netmod, by protocol. A send updates only one cache
// line.
#pragma once

#include "base/counter.hpp"

namespace vb::runtime {

class Channel;

struct alignas(cache_line) Traffic {
  static Traffic& of(const Channel& channel, std::string_view netmod);

  // Needs the channel's guard.
  struct Flow {
    [[gnu::always_inline]] void add(std::size_t size) {
      messages.add(1);
      bytes.add(size);
    }
    RelaxedCounter messages, bytes;
  };
  Flow eager, rendezvous;
};

}  // namespace vb::runtime
