// Connects queue pairs on first use. The service thread answers and repeats handshakes, under a mutex that
// the data path never takes.
#pragma once

#include <mutex>
#include <unordered_map>

#include "memory/registration_cache.hpp"
#include "netmod/verbs/connection.hpp"

namespace vb::netmod::verbs {

class Connector {
 public:
  // The connections of a second rail only add speed, so one that is not answered is given up.
  Connector(const Device& device, memory::RegistrationCache& cache, const Job& job, bool is_second_rail);

  const Address& address() const { return address_; }
  void attach(VerbsContext& context);
  void detach(VerbsContext& context);
  // The context is woken when the connection is ready, or has failed.
  Connection& connect(VerbsContext& context, Peer peer);
  // From then on no handshake is sent or answered for it.
  void abandon(Connection& connection);

  int descriptor() const { return service_.get(); }
  void serve();

  std::atomic<bool> closing{false};  // Peers may end at any time.

 private:
  // A connection that this process has asked for and that is not ready. Time is counted in the timer ticks
  // that the service thread has handled, so a stop in a debugger does not cause a timeout.
  struct Attempt {
    Address to;
    std::int64_t ticks = 0, next_try = 1;
    int error = 0;  // Of the last try.
    // Whether it began after `closing` was set. One that began earlier no longer times out then, because it
    // has nothing left to send and its peer may have exited.
    bool after_closing = false;
  };
  // Returns the reason why a peer with this address cannot be reached, or an empty string.
  std::string why_unreachable(Peer peer, const std::string& address) const;
  void fail(Connection& connection, std::string reason);
  void fail_all(const std::string& reason);
  void handle_async_events();
  Connection& connection(VerbsContext& context, Peer peer);
  QpInfo qp_info(const Connection& connection) const;
  int send_handshake(const Connection& connection, const Address& to);
  bool is_acceptable(const Handshake& handshake) const;
  void begin(Connection& wanted, const Address& to);
  void answer(const ConnectionManager::Delivery& delivery);
  void retransmit();
  void set_timer(bool running) const;

  const Device& device_;
  memory::RegistrationCache& cache_;
  const Job& job_;
  const bool is_second_rail_;
  std::mutex mutex_;
  RegisteredArena scratch_;
  std::unique_ptr<ConnectionManager> cm_;
  Address address_;
  Descriptor timer_, service_;
  std::vector<VerbsContext*> contexts_;
  std::unordered_map<Connection*, Attempt> attempts_;
};

}  // namespace vb::netmod::verbs
