// What a channel keeps for each peer on one rail. A rank may have 100,000 of these, so it is small, and only
// borrows a connection while it needs one. Without one, short messages go in datagrams.
//
// The two keep one order. A new connection posts nothing until all datagrams are acknowledged, which the peer
// does as it handles them, and the tunnel is idle. After a connection, the peer takes no datagram until it
// has handled that connection's last message.
#pragma once

#include "netmod/verbs/address_handles.hpp"

namespace vb::netmod::verbs {

class Connection;
class Tunnel;
class VerbsContext;

class VerbsEndpoint final : Rdma, public Endpoint {
 public:
  VerbsEndpoint(VerbsContext& context, Peer peer, const RemoteRails& rails, const Address& address,
                UdAddress second_rail);

  // The posts are in connection.cpp, where they can inline the connection's.
  Post send(MessageType type, Header header, const void* payload, std::size_t size) override;
  std::byte* reserve(std::size_t size) override;
  Post commit(MessageType type, Header header, std::size_t size) override;
  Rdma* rdma() override { return this; }
  bool peer_exited() const override { return departed_; }
  std::uint64_t secret() const { return secret_; }

  // These need the pool's mutex.
  Address address() const;
  // For a peer that has called through librdmacm, which has no room for this address.
  void learn_second_rail(const RemoteRails& rails, UdAddress ud);
  bool abandoned() const { return abandoned_.load(std::memory_order_relaxed); }

  // Reports the endpoint as failed. The layers above know only the first rail's, so any other rail fails that
  // one.
  [[gnu::cold]] void fail(std::string reason);
  // Its handshake has long had no answer.
  void doubt();

 private:
  friend class Connection;
  friend class Tunnel;
  friend class UdTransport;

  Post put(std::span<const Segment> from, Remote to, Completion& completion) override;
  Post get(std::span<const Segment> to, Remote from, Completion& completion) override;
  Post get_striped(std::span<const Segment> to, const FurtherKeys& local, Remote from,
                   const FurtherKeys& remote, Completion& completion) override;
  Post put_copy(Bytes from, Remote to) override;
  Post get_copy(std::span<std::byte> to, Remote from, Completion& completion) override;
  Post fetch_add(Remote word, std::uint64_t add, void* old, Completion& completion) override;
  Post compare_swap(Remote word, std::uint64_t expected, std::uint64_t desired, void* old,
                    Completion& completion) override;
  void fence() override;
  Post flush(Completion& completion) override;
  void release() override;

  VerbsContext& context() const;
  Tunnel& tunnel() const;
  bool has_connection() const;
  bool has_unacknowledged() const { return unacknowledged_ != (pinged_ ? 1 : 0); }
  // Whether the first rails do not reach each other now, so that there is no point in connecting.
  bool is_diverted() const;
  bool takes_tunnel() const;
  // The same as `refuse`, unless the tunnel takes the post.
  template <auto post, class... Arguments>
  [[gnu::noinline]] Post divert(Arguments... arguments);
  // An atomic on the loopback that keeps no order with this process's own.
  Post relay_atomic(bool adds, Remote word, std::array<std::uint64_t, 2> operands, void* old,
                    Completion& completion);
  Post send_any(MessageType type, Header header, const void* payload, std::size_t size);
  Post put_copy_any(Bytes from, Remote to);
  bool stripe(std::span<const Segment> to, const FurtherKeys& local, Remote from, const FurtherKeys& remote,
              Completion& completion);
  // The answer to a post that has found no room. If that is for lack of a connection, it asks for one.
  [[gnu::noinline]] Post refuse();
  std::byte* reserve_datagram(std::size_t size);
  void commit_datagram(MessageType type, Header header, std::size_t size);
  void note_missed_read();

  // The context's placeholder unless a connection is open. That has no room, so posts need no other check.
  Connection* connection_;
  const RemoteRails* rails_;  // It changes under the pool's mutex.
  const std::uint64_t secret_;
  const std::uint32_t cm_number_;  // Address::qpn, or with librdmacm Address::port.
  const UdAddress ud_;
  // Datagrams below `next_sequence_ - unacknowledged_` are acknowledged.
  std::uint32_t next_sequence_ = 0, expected_sequence_ = 0;
  std::uint32_t second_qpn_ : 24;  // Of the UD queue pair on the peer's second rail, or 0.
  std::uint32_t unacknowledged_ : 4 = 0;
  std::uint32_t owed_acks_ : 4 = 0;  // A bit for each path of ud_paths.cpp.
  std::uint8_t path_ : 2 = 0;
  bool pinged_ : 1 = false;  // The oldest unacknowledged datagram is a ping.
  bool wants_prompt_ack_ : 1 = false;
  bool tunnelled_ : 1 = false;  // The tunnel has a link for it.
  bool waits_ : 1 = false;      // A post needs a connection, and the connector knows.
  bool departed_ : 1 = false;   // The job is finalizing, and the peer has stopped answering.
  // The peer has had `recent_` datagrams since the context's count of them was in the period `recent_since_`.
  // On any rail but the first, `recent_` counts the reads that found no connection.
  std::uint8_t recent_since_ = 0, recent_ = 0;
  std::atomic<bool> abandoned_{false};
};

}  // namespace vb::netmod::verbs
