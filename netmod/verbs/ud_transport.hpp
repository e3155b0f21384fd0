// Datagrams over one channel's UD queue pairs, made reliable and ordered by go-back-N. A receiver takes only
// the datagram that it expects next, and acknowledges what it has handled. A sender keeps each datagram until
// then, and repeats all of a peer's when their timer runs out.
//
// ud_transport.cpp has that protocol, and ud_paths.cpp the choice among the rails.
#pragma once

#include <optional>

#include "netmod/verbs/endpoint.hpp"
#include "netmod/verbs/ud_queue_pair.hpp"

namespace vb::netmod::verbs {

class UdTransport {
 public:
  struct Sizes {
    static constexpr std::uint32_t most_second_receives = 32;
    std::uint32_t sends, receives;  // Buffers.
    ibv_mtu mtu;
    UdQueuePair::Sizes of_queue_pair(bool second_rail = false) const {
      return {2 * sends, second_rail ? std::min(receives, most_second_receives) : receives,
              std::size_t{128} << mtu};
    }
    // The locked memory on that rail.
    std::size_t bytes(bool second_rail = false) const {
      return of_queue_pair(second_rail).bytes() + sends * (std::size_t{128} << mtu);
    }
  };
  // Receives complete on the queue of `context` or of its second rail, with `tag` in their wr_id.
  UdTransport(VerbsContext& context, Sizes sizes, std::uint64_t tag);

  UdAddress address(bool second_rail = false) const;
  SecondRail second_rail() const;
  std::size_t longest_payload(const VerbsEndpoint& to) const;
  // Null if too many datagrams are unacknowledged. Otherwise `commit` may come next.
  std::byte* reserve(const VerbsEndpoint& to);
  void commit(VerbsEndpoint& to, DatagramKind kind, MessageType type, Header header, std::size_t size);
  // Finds out by which path the peer answers, unless a datagram is already on its way.
  void ping(VerbsEndpoint& to);
  bool has_other_path(const VerbsEndpoint& to) const { return usable_paths(to) > 1; }
  std::uint64_t sent() const { return sent_; }
  bool drained() const;
  // Drops the datagrams for that peer.
  void forget(VerbsEndpoint& endpoint);

  void receive(const ibv_wc& completion, bool second_rail);
  // Call this after each batch of completions, so that one acknowledgement covers a peer's share of it.
  void send_acks();
  // Repeats what is overdue, and posts what had to wait.
  void run_timers(Clock::time_point now);

 private:
  // A path's number is 2 for this process's second rail, plus 1 for the peer's. This has a bit for each.
  using Paths = std::uint8_t;
  struct Rail {
    Rail(VerbsContext& context, UdQueuePair::Sizes sizes, std::uint64_t tag, std::uint32_t lkey);
    VerbsContext& context;
    UdQueuePair qp;
    const std::uint32_t lkey;  // Of `arena_`.
  };
  struct Buffer {
    std::byte* data;
    // For each rail. The buffer may be filled again once these datagrams have left, or once it has been
    // acknowledged, because the peer then ignores them.
    std::array<std::uint64_t, 2> last_posts{};
  };
  struct Datagram {
    VerbsEndpoint* to;
    Buffer buffer;
    std::uint32_t sequence, size;
    DatagramKind kind;
    MessageType type;
    Paths due;         // It should be posted on these now.
    bool solicited;    // Its arrival should wake the peer's service thread.
    RetryTimer timer;  // The same for all datagrams of one peer.
  };

  Paths usable_paths(const VerbsEndpoint& to) const;
  Paths paths_in_use(const VerbsEndpoint& to) const;
  // Without a datagram, it posts only an acknowledgement. Returns the paths that must be tried again.
  Paths post(VerbsEndpoint& to, Paths paths, Datagram* datagram);
  bool post_on(unsigned path, VerbsEndpoint& to, Datagram* datagram);
  void note_arrival(VerbsEndpoint& from, unsigned path, const DatagramHeader& header, bool acknowledged);

  void post_due();
  void owe_ack(VerbsEndpoint& to, unsigned path);
  void handle(Bytes bytes, bool second_rail);
  bool acknowledge(VerbsEndpoint& by, std::uint32_t ack);
  void retire(VerbsEndpoint& endpoint, std::uint32_t count, bool acknowledged);
  bool matters(const Datagram& datagram) const;
  void repeat(const Datagram& oldest, Clock::time_point now);
  void warn_of_mtu(const Datagram& silent);

  VerbsContext& context_;
  const Sizes sizes_;
  const std::uint32_t window_;  // The most unacknowledged datagrams for one peer.
  RegisteredArena arena_;
  Owned<ibv_mr> arena_on_second_rail_;
  std::array<std::optional<Rail>, 2> rails_;
  std::deque<Buffer> free_;           // Oldest first, since that is the likeliest to have left.
  std::vector<Datagram> in_flight_;   // In the order of their first sending.
  std::vector<VerbsEndpoint*> owed_;  // Includes all that have `owed_acks_`.
  std::uint64_t sent_ = 0;
  std::minstd_rand random_;
};

}  // namespace vb::netmod::verbs
