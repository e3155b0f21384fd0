// A netmod whose ranks share one process, and which fails the post or completion that a test names. It is
// deterministic, and an operation touches memory only when it completes, so a sanitizer sees any buffer that
// was let go too soon.
#pragma once

#include <map>

#include "netmod/netmod.hpp"

namespace faulty {

class FaultyContext;

struct Network {
  std::unique_ptr<vb::netmod::Netmod> open(vb::netmod::Peer self);

  // Of the endpoints to each peer.
  std::function<vb::netmod::Capabilities(vb::netmod::Peer from, vb::netmod::Peer to)> capabilities =
      [](auto, auto) { return vb::netmod::Capabilities{1024, 2, 4096, true, 512, 512}; };
  // Posts and completions are counted together. The one with this number breaks its connection at both ends.
  std::size_t fail_at = SIZE_MAX;
  std::size_t steps = 0, failed_posts = 0, failed_completions = 0;
  std::size_t regions = 0;                                                   // That are registered now.
  std::map<std::pair<vb::netmod::Peer, unsigned>, FaultyContext*> contexts;  // By rank and channel.
};

}  // namespace faulty
