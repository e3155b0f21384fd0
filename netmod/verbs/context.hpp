// One channel's queues on one rail: a completion queue, a shared receive queue, and the buffers of both
// directions.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "base/counter.hpp"
#include "base/sparse_table.hpp"
#include "netmod/verbs/alarm.hpp"
#include "netmod/verbs/completion_queue.hpp"
#include "netmod/verbs/tunnel.hpp"
#include "netmod/verbs/ud_transport.hpp"

namespace vb::netmod::verbs {

class Connection;
class Connector;

struct QueueSizes {
  static constexpr std::size_t buffer_bytes = round_up(sizeof(Header) + max_payload, cache_line);
  // Every connection has receive buffers set aside for its least credits, and one each for a GRANT, a RECALL
  // and a CLOSE. credits.cpp shows that no more can be in flight.
  static constexpr std::uint32_t least_credits = 2, receives_per_connection = least_credits + 3;
  static constexpr std::uint32_t fewest_receives = 8, fewest_sends = 2;

  UdTransport::Sizes of_datagrams(ibv_mtu mtu) const;
  // The locked memory that a context starts with.
  std::size_t bytes() const { return (receives + sends) * buffer_bytes + of_datagrams(IBV_MTU_4096).bytes(); }
  std::uint32_t receives, sends;  // Buffers.
  std::uint32_t depth;            // Requests in flight on one connection.
  std::uint32_t connections;      // The most that the context can have, with its loopback.
};

class VerbsContext final : public Context {
 public:
  VerbsContext(const Device& device, Connector& connector, const Job& job, unsigned channel, QueueSizes sizes,
               Receiver& receiver, std::vector<VerbsContext*> other_rails);
  ~VerbsContext() override;

  VerbsEndpoint& endpoint(Peer peer) override;
  bool called_by(Peer peer) override { return find(peer) != nullptr; }
  void peer_ended(Peer peer) override;
  void arm() override;
  void disarm() override;
  int descriptor() const override { return epoll_fd_.get(); }
  bool drained() override;
  bool wants_poll() const override;

  // For the connector, from any thread.
  VerbsEndpoint* find(Peer peer) const { return table_[peer]; }
  UdAddress ud_address() const { return ud_address_; }
  SecondRail second_rail() const { return ud_ ? ud_->second_rail() : SecondRail{}; }
  // Queues a failure for the next poll to report.
  void defer_failure(Failure failure);
  // The next poll calls the endpoint's `doubt`.
  void defer_doubt(VerbsEndpoint& endpoint);
  // Asks for a poll that sees to failures, timers and the connections that open or close.
  void announce_deferred();
  // The service thread calls `serve` with any of these that is readable.
  std::vector<int> service_descriptors() const;
  void serve(int descriptor);
  // These need the pool's mutex. `make_connection` throws std::system_error.
  VerbsEndpoint& add(Peer peer, const RemoteRails& rails, const Address& address, UdAddress second_rail);
  // Whether the adapter may execute a peer's request on this context.
  bool may_execute() const;
  std::unique_ptr<Connection> make_connection(VerbsEndpoint& endpoint, std::uint32_t serial,
                                              std::uint32_t psn);
  // Gives the data path a connection that has become ready or been discarded.
  void pass(Connection& connection);
  std::vector<Connection*> take_passed();

  const Device& device;
  const unsigned channel;

 private:
  friend class Connection;
  friend class Tunnel;
  friend class UdTransport;
  friend class VerbsEndpoint;

  bool progress() override;
  bool poll_own();
  [[gnu::noinline]] bool poll_other_rails();
  [[gnu::cold, gnu::noinline]] bool take_deferred();
  [[gnu::cold, gnu::noinline]] void run_deferred(bool queue_was_empty);
  [[gnu::cold, gnu::noinline]] void report_device_failure(std::string reason);
  [[gnu::cold, gnu::noinline]] bool admit(Connection* connection);
  void receive(const ibv_wc& completion);
  void release_receive(std::uint64_t index);
  void add_receives(const RegisteredArena& arena, std::uint32_t count);
  void open_ready_connections();
  void poll_at(Clock::time_point time) { alarm_.set(time); }
  void take_events();
  bool is_always_armed() const { return channel != 0 || !ud_; }
  // The one that has the datagrams and the tunnel of all rails.
  VerbsContext& first_rail() { return *first_rail_; }
  // These two are for the first rail. The result is null if there is no rail of that number.
  VerbsContext* rail(unsigned number);
  // Whether a warning has named any of this process's ports.
  bool has_warned() const;
  void follow_datagrams();
  // Where reads whose data nobody wants put it. It follows the buffers.
  std::byte* sink() const {
    return arena_.data() + (sizes_.receives + sizes_.sends) * QueueSizes::buffer_bytes;
  }
  void free_buffer(std::byte* buffer) {
    std::memcpy(buffer, &unwritten_, sizeof unwritten_);
    free_buffers_.push_back(buffer);
  }
  Connection& placeholder() { return *placeholder_; }

  Connector& connector_;
  // The first rail lists and polls the channel's contexts on the others. Those have only reads, and the
  // second has datagrams too.
  const std::vector<VerbsContext*> other_rails_;
  VerbsContext* first_rail_ = this;
  std::atomic<bool> has_deferred_{false}, has_passed_{false}, disarmed_{false};
  bool has_follow_up_ = false;  // A completion of this poll has left a connection something to do.
  bool has_datagrams_ = false;  // Some have gone by this rail.
  const Peer self_;
  const QueueSizes sizes_;
  const std::atomic<std::uint64_t>& epoch_;  // The connection pool's.

  // Shared by the connections. A request counts as unsignaled until a later one on its queue pair is
  // signaled, because until then no completion will give back its slot and its buffer. So that the
  // connections cannot deadlock, at most half of the completion queue's room and half of the buffers are ever
  // held that way.
  std::uint32_t cq_room_;  // Requests that the completion queue can still take, should they all fail.
  const std::uint32_t all_cq_room_;
  // How many more unsignaled requests would reach that half. It is at least 1.
  std::uint32_t unsignaled_allowance_;
  std::uint32_t unsignaled_buffers_ = 0;
  std::vector<std::byte*> free_buffers_;
  const std::uint64_t unwritten_;  // A free buffer starts with this random word, until a reply lands in it.
  ibv_send_wr wr_{};               // Filled in again for each post.
  ibv_send_wr* bad_wr_ = nullptr;
  ibv_sge sge_{}, staging_sge_{}, atomic_sge_{.length = sizeof(std::uint64_t)};
  // The most common work requests are filled in beforehand.
  ibv_send_wr short_message_{
      .sg_list = &staging_sge_, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM, .send_flags = IBV_SEND_INLINE};
  ibv_send_wr short_write_{
      .sg_list = &sge_, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_INLINE};
  ibv_send_wr atomic_{.sg_list = &atomic_sge_, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};
  std::vector<ibv_sge> sges_;
  alignas(cache_line) std::array<std::byte, most_inline> staging_;  // Where an inline message is built.

  // Each receive buffer is in exactly one of four places: in `batch_`, set aside for a connection's index,
  // lent to a connection as a credit beyond its least, or counted in `spare_credits_`.
  std::vector<ibv_recv_wr> batch_;  // Linked, so that one call posts them all.
  std::size_t batched_ = 0;
  std::uint32_t spare_credits_;
  const std::uint32_t all_spare_credits_;
  std::size_t next_lender_ = 0;  // In `active_`: the next to be asked for credits.
  // These three change under the pool's mutex.
  std::vector<ibv_sge> receives_;      // By wr_id. Its capacity is fixed, so that polls may read it.
  std::uint32_t provided_indices_;     // Connections below this index have their buffers.
  std::deque<RegisteredArena> extra_;  // The buffers of indices that `arena_` does not cover.

  RegisteredArena arena_;
  Owned<ibv_comp_channel> events_;
  CompletionQueue cq_;
  Owned<ibv_srq> srq_;
  std::optional<UdTransport> ud_;  // Only on the first rail.
  UdAddress ud_address_{};
  Tunnel tunnel_{*this};
  Alarm alarm_;
  Descriptor wake_fd_, epoll_fd_;
  std::unique_ptr<Connection> placeholder_;
  SparseTable<VerbsEndpoint> table_;        // By peer.
  std::deque<VerbsEndpoint> endpoints_;     // It grows under the pool's mutex.
  SparseTable<Connection> connections_;     // By index. The connector owns them.
  std::vector<Connection*> passed_;         // Under the pool's mutex.
  std::vector<Connection*> active_;         // Those that the data path has opened or released.
  std::vector<Connection*> control_waits_;  // Those that have a control message to send, and had no room.
  std::mutex deferred_mutex_;
  std::vector<Failure> failures_;
  std::vector<VerbsEndpoint*> doubts_;
};

}  // namespace vb::netmod::verbs
