// The remote ports that one rail sends to, each with its address handle. The ranks of a port share one.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "netmod/verbs/device.hpp"
#include "netmod/verbs/retry_timer.hpp"
#include "netmod/verbs/wire.hpp"

namespace vb::netmod::verbs {

struct RemotePort {
  RemotePort(const Location& location, std::uint32_t ip) : location(location), ip(ip) {}

  Location location;
  std::uint32_t ip;  // With librdmacm.
  std::atomic<ibv_ah*> handle{nullptr};
  std::atomic<int> error{0};  // Of the last look-up.
  // The rest needs the mutex of its AddressHandles. No look-up starts before `next_look_up`.
  Owned<ibv_ah> owner;
  Clock::time_point next_look_up{};
};

// The ports of a peer's two rails. Peers that have the same share one of these.
struct RemoteRails {
  RemoteRails(RemotePort& first, const Location& second) : first(first), second(second) {}

  RemotePort& first;
  const Location second;
  // Datagrams that have come by other paths since the last that came from first rail to first rail.
  mutable std::atomic<unsigned> detours{0};
};

// On RoCE, making an address handle resolves a MAC address, which blocks for a second if nobody answers. So
// threads of its own do that. Any thread may call it.
class AddressHandles {
 public:
  explicit AddressHandles(const Device& device);
  AddressHandles(const AddressHandles&) = delete;
  ~AddressHandles();

  RemotePort& port_of(const Address& address);
  const RemoteRails& rails_of(const Address& address, const Location& second);
  // Drops all handles, because the port's GID has a new index.
  void renew();
  // Never blocks. If it returns null, a look-up is under way or has just failed.
  ibv_ah* handle(RemotePort& port) {
    ibv_ah* known = port.handle.load(std::memory_order_acquire);
    return known != nullptr ? known : start_look_up(port);
  }
  // An eventfd that counts the look-ups that have succeeded in the background.
  int descriptor() const { return resolved_.get(); }

 private:
  ibv_ah* start_look_up(RemotePort& port);
  void look_up(RemotePort& port, std::unique_lock<std::mutex>& guard);
  void work();

  const Device& device_;
  const Descriptor resolved_;
  std::mutex mutex_;
  std::map<std::array<std::byte, sizeof(Location) + sizeof(std::uint32_t)>, RemotePort> ports_;
  std::map<std::pair<const RemotePort*, std::array<std::byte, sizeof(Location)>>, RemoteRails> rails_;
  // Another thread may be about to post with a handle that is dropped, so it is destroyed much later.
  std::multimap<Clock::time_point, Owned<ibv_ah>> dropped_;
  std::deque<RemotePort*> queue_;
  std::condition_variable wake_;
  std::vector<pthread_t> workers_;
  std::size_t idle_workers_ = 0;
  bool stopping_ = false;
};

}  // namespace vb::netmod::verbs
