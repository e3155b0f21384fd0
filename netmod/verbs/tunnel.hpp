// Carries long messages and RDMA in the reliable datagrams of ud_transport.hpp, while a peer's first rail
// cannot be reached or a broken connection's requests are replayed. The target's CPU does the adapter's work,
// so this needs no key on the second rail and keeps the endpoint's one order.
//
// tunnel.cpp has the origin's side, and tunnel_target.cpp the target's.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "netmod/verbs/endpoint.hpp"
#include "netmod/verbs/request_log.hpp"

namespace vb::netmod::verbs {

inline constexpr const char* bad_access_advice =
    "a buffer or window was freed while in use, or an access lay outside it";

class Tunnel {
 public:
  explicit Tunnel(VerbsContext& context) : context_(context) {}

  // Whether something new may be sent to that peer now, in the tunnel or in a datagram of its own.
  bool admits(const VerbsEndpoint& to);
  // The posts, for a peer that it admits.
  std::byte* reserve();
  bool has_reserved() const { return !reserved_.empty(); }
  void commit(VerbsEndpoint& to, MessageType type, Header header, std::size_t size);
  Post put(VerbsEndpoint& to, std::span<const Segment> from, Remote remote, Completion* completion);
  Post get(VerbsEndpoint& from, std::span<const Segment> to, Remote remote, Completion* completion);
  Post put_copy(VerbsEndpoint& to, Bytes from, Remote remote);
  Post get_copy(VerbsEndpoint& from, std::span<std::byte> to, Remote remote, Completion* completion);
  Post fetch_add(VerbsEndpoint& at, Remote word, std::uint64_t add, void* old, Completion* completion);
  // The desired value is in the context's request, so that the other arguments fit in registers.
  Post compare_swap(VerbsEndpoint& at, Remote word, std::uint64_t expected, void* old,
                    Completion* completion);
  void fence(const VerbsEndpoint& to) { links_.at(to.peer).fenced = true; }
  bool has_written(const VerbsEndpoint& to) const { return links_.at(to.peer).has_written; }
  Post flush(VerbsEndpoint& to, Completion& completion);

  // For a broken connection. The completions already count these requests. `buffered` says that the request
  // went through a send buffer, from which a reply would have been copied to `result`. The first `done` bytes
  // of a write are left out.
  void send_receipt(VerbsEndpoint& to, const Receipt& receipt);
  void replay(VerbsEndpoint& to, RequestLog::Entry& entry, std::size_t done, unsigned rail, bool buffered,
              void* result, Completion* completion);
  void replay_flush(VerbsEndpoint& to, Completion& completion);

  void receive(VerbsEndpoint& from, const DatagramHeader& datagram, Header header, Bytes payload);
  // Sends what there is room for, and ends the links that are idle. It may run completions.
  void advance();
  // Whether an operation cannot finish unless that peer answers.
  bool awaits(const VerbsEndpoint& peer) const;
  bool drained() const;

 private:
  // Bytes of this process's memory, which are used up from the front.
  class Cursor {
   public:
    Cursor() = default;
    explicit Cursor(std::span<const Segment> segments);
    Cursor(const void* data, std::size_t size);
    // The result owns a copy of the bytes.
    Cursor copied();
    std::size_t left() const { return left_; }
    void read(std::byte* to, std::size_t size);
    void write(Bytes from);
    void skip(std::size_t size);

   private:
    template <class Copy>
    void advance(std::size_t size, Copy copy);
    std::vector<Segment> segments_;  // The next is the last.
    std::size_t left_ = 0;
    std::unique_ptr<std::byte[]> owned_;
  };
  struct Request {
    DatagramKind kind;
    MessageType type = 0;  // For a read, the rail whose key it has.
    Remote remote{};
    Cursor source, destination;
    Completion* completion = nullptr;  // Set exactly for the kinds that get a reply.
    bool fenced = false;               // It waits for the replies to all before it.
  };
  // A read or an atomic that this process executes. As a Completion, it counts the atomic on the loopback.
  struct Reply : Completion {
    DatagramKind kind = DatagramKind::read;
    VerbsContext* context = nullptr;
    const Device* device = nullptr;  // Whose key `remote` has.
    Remote remote{};
    std::size_t left = 0;
    std::array<std::uint64_t, 2> operands{};
    std::uint64_t old = 0;
    bool executed = false;
  };
  // It exists, and the endpoint is `tunnelled_`, until all of these are empty and acknowledged.
  struct Link {
    VerbsEndpoint& endpoint;
    std::deque<Receipt> receipts;
    std::deque<Request> requests, awaited;  // Replies come in the order of `awaited`.
    std::deque<Reply> replies;
    std::vector<std::byte> message;  // The fragments that have arrived so far.
    bool fenced = false, has_written = false;
    Clock::time_point next_ping{};
  };

  Link& link(VerbsEndpoint& endpoint);
  void queue(VerbsEndpoint& to, Request request);
  Post post(VerbsEndpoint& to, Request request);
  static Request atomic(DatagramKind kind, Remote word, const void* operands, void* old,
                        Completion* completion);
  void send(Link& link);
  void send_request(Link& link, std::byte* place);
  bool advance(Link& link, Clock::time_point now);
  void take_reply(VerbsEndpoint& from, Status status, Bytes payload);

  void take_receipt(VerbsEndpoint& from, const Receipt& receipt, bool has_warned);
  void take_fragment(VerbsEndpoint& from, MessageType type, bool is_last, Bytes payload);
  bool execute_atomic(Reply& reply);
  void send_reply(Link& link, std::byte* place);

  VerbsContext& context_;
  std::map<Peer, Link> links_;
  std::vector<std::byte> reserved_;
};

}  // namespace vb::netmod::verbs
