// A listening socket that anyone can reach. A caller's first bytes are its greeting, which starts with the
// listener's secret. Callers that have not greeted delay nobody, and hold only a few descriptors: when one
// more comes, the oldest is dropped. That can hit a real caller, so a real caller waits for an answer to its
// greeting, and dials again if the connection ends first.
#pragma once

#include <list>
#include <mutex>
#include <span>

#include "netmod/tcp/socket.hpp"

namespace vb::netmod::tcp {

// How often a caller dials before it concludes that its secret is wrong.
inline constexpr int most_dials = 100;

class Listener {
 public:
  // Throws if the system refuses.
  explicit Listener(std::size_t greeting_size);

  // Readable when `answer` has something to do.
  int descriptor() const { return poller_.get(); }
  // The connection of a caller who knows the secret, with its `greeting`; or nothing, if none waits. It does
  // not block, and any thread may call it. Throws only if real callers have used up the descriptors.
  Descriptor answer(void* greeting);
  // Turns away those that wait, and all later callers.
  void shut();

  SocketAddress place{};
  const std::uint64_t secret = random_number();

 private:
  void accept_one();
  Descriptor remove(int call);

  const std::size_t greeting_size_;
  const Descriptor socket_, poller_;
  std::mutex mutex_;
  std::list<Descriptor> ungreeted_;  // Oldest first.
  Descriptor spare_;                 // Makes room for a caller when the application has taken all others.
};

}  // namespace vb::netmod::tcp
