// A listening socket that anyone can reach. A client's first bytes are its greeting, which starts with the
// listener's secret. Connections that have not sent a greeting delay nobody and hold only a few descriptors:
// when one more comes, the oldest is dropped. That can hit a legitimate client, so a client waits for a reply
// to its greeting, and connects again if the connection ends first.
#pragma once

#include <list>
#include <mutex>
#include <span>

#include "netmod/tcp/socket.hpp"

namespace vb::netmod::tcp {

// How often a client connects before it concludes that its secret is wrong.
inline constexpr int most_dials = 100;

class Listener {
 public:
  // Throws if the system refuses.
  explicit Listener(std::size_t greeting_size);

  // Readable when `answer` has something to do.
  int descriptor() const { return poller_.get(); }
  // Returns the connection of a client that knows the secret, and fills in its `greeting`; or nothing, if
  // none waits. It does not block, and any thread may call it. Throws only if legitimate connections have
  // used up the descriptors.
  Descriptor answer(void* greeting);
  // Drops the connections that wait, and refuses all later ones.
  void shut();

  SocketAddress place{};
  const std::uint64_t secret = random_number();

 private:
  void accept_one();
  Descriptor remove(int connection);

  const std::size_t greeting_size_;
  const Descriptor socket_, poller_;
  std::mutex mutex_;
  std::list<Descriptor> ungreeted_;  // Oldest first.
  Descriptor reserve_descriptor_;    // Closed to make room when descriptors have run out.
};

}  // namespace vb::netmod::tcp
