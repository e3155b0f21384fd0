// Connects queue pairs on first use. The service thread answers and repeats handshakes, under a mutex that
// the data path never takes.
#pragma once

#include <mutex>
#include <unordered_map>

#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/registry.hpp"

namespace vb::netmod::verbs {

class Connector {
 public:
  // The connections of a `spare` adapter only add speed, so one that is not answered is given up.
  Connector(const Device& device, Registry& registry, const Job& job, bool spare);

  const Address& address() const { return address_; }
  void attach(Lane& lane);
  void detach(Lane& lane);
  // The lane is woken when the connection is ready.
  Connection& connect(Lane& lane, Peer peer);

  int descriptor() const { return service_.get(); }
  void serve();

  std::atomic<bool> closing{false};  // Peers may end at any time.

 private:
  // A connection that this process wants and that is not ready. Time is counted in ticks that were served,
  // so a stop in a debugger does not use it up.
  struct Attempt {
    Address to;
    std::int64_t ticks = 0, next_try = 1;
    int error = 0;               // Of the last try.
    bool after_closing = false;  // An earlier one has nothing to send by then, and its peer may be gone.
  };
  Address look_up(Peer peer) const;
  Connection& connection(Lane& lane, Peer peer);
  Terms terms(const Connection& connection) const;
  int tell(const Connection& connection, const Address& to);
  bool belongs(const Handshake& handshake) const;
  void begin(Connection& wanted, const Address& to);
  void answer(const Courier::Delivery& delivery);
  void repeat();
  void set_timer(bool running) const;

  const Device& device_;
  Registry& registry_;
  const Job& job_;
  const bool spare_;
  std::mutex mutex_;
  Arena scratch_;
  std::unique_ptr<Courier> courier_;
  Address address_;
  Descriptor timer_, service_;
  std::vector<Lane*> lanes_;
  std::unordered_map<Connection*, Attempt> attempts_;
};

}  // namespace vb::netmod::verbs
