// Connects the queue pairs of one rail. The service thread answers and repeats handshakes, under the pool's
// mutex, which a post or a poll takes only to get or give back a connection.
#pragma once

#include <set>
#include <unordered_map>

#include "memory/registration_cache.hpp"
#include "netmod/verbs/connection.hpp"
#include "netmod/verbs/connection_pool.hpp"
#include "netmod/verbs/port_watch.hpp"

namespace vb::netmod::verbs {

enum class Demand : std::uint8_t {
  optional,  // A connection would only add speed. The request may come to nothing, with no word.
  needed,    // The request ends with a connection or with the endpoint's failure.
};

class Connector {
 public:
  Connector(const Device& device, memory::RegistrationCache& cache, const Job& job, ConnectionPool& pool);
  // How long a peer may be silent.
  static Clock::duration timeout();
  // After so long a silence, the other rails are tried.
  static constexpr std::chrono::milliseconds doubt_after{250};
  // Whether an endpoint outlasts a broken connection.
  static bool recovers();

  // Without `ud`, which differs by channel.
  const Address& address() const { return address_; }
  AddressHandles& handles() { return handles_; }
  const ConnectionPool& pool() const { return pool_; }
  // What this rail publishes through the launcher, and the length of that at the start of `text`.
  std::string published_address() const;
  static std::size_t published_size(std::string_view text);
  // Messages then take no datagrams, which lack the path that librdmacm finds, except in the tunnel.
  bool uses_rdma_cm() const { return address_.ip != 0; }
  PortWatch& port() { return port_; }
  void attach(VerbsContext& context);
  void detach(VerbsContext& context);

  // The following are for the thread that is using the context.

  // These make the endpoint unless it exists. The first asks the launcher for its address.
  VerbsEndpoint& look_up(VerbsContext& context, Peer peer);
  VerbsEndpoint& add(VerbsContext& context, Peer peer, const Address& address, const SecondRail& second);
  void request(VerbsContext& context, VerbsEndpoint& endpoint, Demand demand);
  // Takes a request back, because the tunnel serves it.
  void withdraw(VerbsEndpoint& endpoint);
  // A message or a receipt proves the peer ready even if its last handshake was lost. This does nothing
  // unless the endpoint's queue pair and the peer's have those serial numbers.
  void confirm(VerbsEndpoint& endpoint, std::uint32_t serial, std::uint32_t peer_serial);
  // If no queue pair of the context can execute a request, this keeps it so during `action`, and returns
  // true.
  template <class Action>
  bool unless_connected(const VerbsContext& context, Action action) {
    const std::lock_guard guard(pool_.mutex);
    return !context.may_execute() && (action(), true);
  }
  // Returns the context's connections that have become ready or been discarded.
  std::vector<Connection*> hand_over(VerbsContext& context);
  // Destroys a connection that has nothing left in the completion queue.
  void retire(Connection& connection);
  // Asks the peer's service thread to poll that channel. The request may be lost.
  void nudge(const VerbsContext& context, const VerbsEndpoint& endpoint);
  // From then on no handshake is sent or answered for that peer.
  void abandon(VerbsEndpoint& endpoint);

  // From any thread. `published` starts with this rail's part of that process's address.
  void meet(Peer peer, std::string_view published);
  bool probe(Peer peer);
  // The peer that has sent a packet with these fields, or nothing if the packet must be dropped.
  std::optional<Peer> sender_of(std::uint64_t secret, Peer from, const Address& sender) const;
  // What a packet to that peer has as its `from`.
  Peer name_for(Peer peer) const { return peer < job_.size ? job_.self : of_remote_job; }
  // Whether the peer comes before this process, in an order on which the two agree.
  bool is_lower(const VerbsEndpoint& endpoint) const {
    return endpoint.peer < job_.size ? endpoint.peer < job_.self : endpoint.secret() < address_.secret;
  }
  std::string why_silent(Peer peer, int error) const;
  void wake_service_thread() const;
  int descriptor() const { return service_.get(); }
  void serve();

  std::atomic<bool> closing{false};  // Peers may end at any time.

 private:
  using Delivery = ConnectionManager::Delivery;
  // It exists while the endpoint has a queue pair or waits for one.
  struct Lease final : Claim {
    Lease(Connector& connector, VerbsContext& context, VerbsEndpoint& endpoint)
        : connector(connector), context(context), endpoint(endpoint) {}
    bool grant() override { return connector.start(*this); }
    void evict() override;
    bool is_optional() const override { return !needed && !called; }
    bool established() const override { return connection->stage == Stage::ready || closing(); }
    bool closing() const override { return connection->closing; }
    std::uint64_t last_use() const override { return connection->last_use.get(); }

    Connector& connector;
    VerbsContext& context;
    VerbsEndpoint& endpoint;
    std::unique_ptr<Connection> connection;
    bool needed = false, called = false;  // Whether this process, and whether the peer, waits for it.
    // Whether the handshake began after the connector's `closing` was set. One that began earlier no longer
    // fails then, because it has nothing left to send and its peer may have exited.
    bool after_closing = false;
    int error = 0;  // Of the last try.
    RetryTimer timer;
  };

  // The rest needs the pool's mutex. connector.cpp has the leases, handshake.cpp the protocol, and
  // device_events.cpp the device's events.
  VerbsEndpoint& endpoint(VerbsContext& context, Peer peer, const Address& address, const SecondRail& second);
  Lease& lease_for(VerbsContext& context, VerbsEndpoint& endpoint);
  Lease* find(const VerbsEndpoint& endpoint);
  bool start(Lease& lease);
  void mark_ready(Lease& lease);
  void give_up(Lease& lease);
  // Makes a connection break that the peer may be using.
  void condemn(Lease& lease);
  // Destroys the lease's connection, if any, and then queues the lease again or destroys it too.
  void settle(Lease& lease);
  void rebalance();
  void fail_all(const std::string& reason);
  void handle_async_events();
  void check_port();

  Handshake handshake(const VerbsContext& context, const VerbsEndpoint& to, Stage stage) const;
  QpInfo qp_info(const Connection& connection) const;
  void send_handshake(Lease& lease);
  void send_gone(const Lease& lease);
  void try_handshake(Lease& lease, Clock::time_point now);
  void postpone(Lease& lease);
  bool connect(Lease& lease, const Delivery& delivery);
  void answer(const Delivery& delivery);
  void answer_request(VerbsContext& context, VerbsEndpoint& from, const Delivery& delivery);
  void receive_handshakes();
  void resume_after_look_up();
  std::vector<Lease*> handshakes_under_way() const;
  void run_timers(Clock::time_point now);
  void time_out(Lease& lease);

  const Device& device_;
  memory::RegistrationCache& cache_;
  const Job& job_;
  ConnectionPool& pool_;
  PortWatch port_;
  RegisteredArena scratch_;
  AddressHandles handles_;
  std::unique_ptr<ConnectionManager> cm_;
  Address address_;
  Alarm alarm_;
  Descriptor wake_, service_;
  std::vector<VerbsContext*> contexts_;
  std::unordered_map<const VerbsEndpoint*, Lease> leases_;
  std::vector<Delivery> unresolved_;  // Handshakes that wait for their sender's address handle.
  const Lease* answering_ = nullptr;  // It needs no first handshake, since the peer's is at hand.
  std::uint32_t last_serial_ = 0;
  std::minstd_rand random_;
  std::set<Peer> probed_by_;
  mutable std::mutex remote_jobs_mutex_;
  std::unordered_map<std::uint64_t, Peer> remote_job_peers_;  // By their secrets.
};

}  // namespace vb::netmod::verbs
