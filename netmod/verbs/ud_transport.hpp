// Short messages over one channel's UD queue pair, made reliable and ordered by go-back-N. A receiver takes
// only the datagram that it expects next, and acknowledges what it has handled. A sender keeps each datagram
// until then, and repeats all of a peer's when their timer runs out.
#pragma once

#include "netmod/verbs/endpoint.hpp"
#include "netmod/verbs/ud_queue_pair.hpp"

namespace vb::netmod::verbs {

class UdTransport {
 public:
  struct Sizes {
    std::uint32_t sends, receives;  // Buffers.
    ibv_mtu mtu;
    UdQueuePair::Sizes of_queue_pair() const { return {2 * sends, receives, std::size_t{128} << mtu}; }
    std::size_t bytes() const { return of_queue_pair().bytes() + sends * (std::size_t{128} << mtu); }
  };
  // Receives complete on `cq`, with `tag` in their wr_id.
  UdTransport(VerbsContext& context, ibv_cq* cq, Sizes sizes, std::uint64_t tag);

  UdAddress address() const { return {qp_.qpn(), sizes_.mtu}; }
  bool can_carry(const VerbsEndpoint& to, std::size_t size) const;
  // Null if too many datagrams are unacknowledged. Otherwise `commit` must come next.
  std::byte* reserve(const VerbsEndpoint& to);
  void commit(VerbsEndpoint& to, MessageType type, Header header, std::size_t size);
  std::uint64_t sent() const { return sent_; }
  bool drained() const;
  // Drops the datagrams for that peer.
  void forget(VerbsEndpoint& endpoint);

  void receive(const ibv_wc& completion);
  // Call this after each batch of completions, so that one acknowledgement covers a peer's share of it.
  void send_acks();
  // Repeats what is overdue, and posts what had to wait.
  void run_timers(Clock::time_point now);

 private:
  struct Buffer {
    std::byte* data;
    std::uint64_t last_post;  // The buffer may be filled again once this datagram has left.
  };
  struct Datagram {
    VerbsEndpoint* to;
    Buffer buffer;
    std::uint32_t sequence, size;
    MessageType type;
    bool due;          // It should be posted now.
    bool solicited;    // Its arrival should wake the peer's service thread.
    RetryTimer timer;  // The same for all datagrams of one peer.
  };

  // Without a datagram, it posts only an acknowledgement. False if it must be tried again.
  bool post(VerbsEndpoint& to, Datagram* datagram);
  void post_due();
  void handle(Bytes bytes);
  void acknowledge(VerbsEndpoint& by, std::uint32_t ack);
  void retire(VerbsEndpoint& endpoint, std::uint32_t count);
  void warn_of_mtu(const Datagram& silent);

  VerbsContext& context_;
  const Sizes sizes_;
  const std::uint32_t window_;  // The most unacknowledged datagrams for one peer.
  RegisteredArena arena_;
  UdQueuePair qp_;
  std::deque<Buffer> free_;           // Oldest first, since that is the likeliest to have left.
  std::vector<Datagram> in_flight_;   // In the order of their first sending.
  std::vector<VerbsEndpoint*> owed_;  // Includes all that have `owes_ack_`.
  std::uint64_t sent_ = 0;
  bool warned_ = false;
  std::minstd_rand random_;
};

}  // namespace vb::netmod::verbs
