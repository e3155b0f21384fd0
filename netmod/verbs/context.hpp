// One channel's queues: a completion queue, a shared receive queue, and the buffers of both directions.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/lock.hpp"
#include "base/sparse_table.hpp"
#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

class Connection;
class Connector;

struct QueueSizes {
  static constexpr std::size_t buffer_bytes = round_up(sizeof(Header) + max_payload, cache_line);
  // Enough for one peer's credits, its two credit-only messages, and a batch of buffers that waits to be
  // reposted.
  static constexpr std::uint32_t fewest_receives = 8;
  static constexpr std::uint32_t fewest_sends = 2;

  std::size_t bytes() const { return (receives + sends) * buffer_bytes; }
  std::uint32_t receives, sends;  // Buffers.
  std::uint32_t depth;            // Requests in flight on one connection.
};

class VerbsContext final : public Context {
 public:
  VerbsContext(const Device& device, Connector& connector, const Job& job, unsigned channel, QueueSizes sizes,
               Receiver& receiver, VerbsContext* second);
  ~VerbsContext() override;

  Endpoint& endpoint(Peer peer) override;
  Connection& connection(Peer peer);
  bool called_by(Peer peer) override { return find(peer) != nullptr; }
  void arm() override;
  void disarm() override;
  int descriptor() const override { return epoll_fd_.get(); }
  bool drained() override;

  // For the connector, from any thread. `add` needs its mutex.
  Connection* find(Peer peer) const { return table_[peer]; }
  Connection& add(Peer peer);
  // Queues a failure, which the next poll that finds no completion reports.
  void defer_failure(Failure failure);
  // Makes such a poll report the queued failures and look at the queue pairs that are closing.
  void announce_deferred();
  void wake() const;
  std::uint32_t credits_per_peer() const;

  const Device& device;
  const unsigned channel;

 private:
  friend class Connection;
  std::byte* buffer(std::size_t index) const { return arena_.data() + index * QueueSizes::buffer_bytes; }
  bool progress() override;
  bool poll_own();
  [[gnu::cold, gnu::noinline]] bool run_deferred();
  [[gnu::cold, gnu::noinline]] void report_device_failure(std::string reason);
  void receive(const ibv_wc& completion);
  void release_receive(std::uint64_t index);

  Connector& connector_;
  // The channel's context on a second rail, which only reads. This one polls it.
  VerbsContext* const second_rail_;
  VerbsContext* first_rail_ = nullptr;  // Set in the second rail's context.
  std::atomic<bool> has_deferred_{false};
  const Peer self_, peers_;
  const QueueSizes sizes_;

  // Shared by the connections. A request counts as unsignaled until a later one on its queue pair is
  // signaled, because until then no completion will give back its slot and its buffer. So that the
  // connections cannot deadlock, at most half of the completion queue's room and half of the buffers are ever
  // held that way.
  std::uint32_t cq_room_;  // Requests that the completion queue can still take, should they all fail.
  // How many more unsignaled requests would reach that half. It is at least 1.
  std::uint32_t unsignaled_allowance_;
  std::uint32_t unsignaled_buffers_ = 0;
  std::vector<std::byte*> free_buffers_;
  ibv_send_wr wr_{};  // Filled in again for each post.
  ibv_send_wr* bad_wr_ = nullptr;
  ibv_sge sge_{}, staging_sge_{}, atomic_sge_{.length = sizeof(std::uint64_t)};
  // The most common work requests are filled in beforehand.
  ibv_send_wr short_message_{
      .sg_list = &staging_sge_, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM, .send_flags = IBV_SEND_INLINE};
  ibv_send_wr short_write_{
      .sg_list = &sge_, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_INLINE};
  ibv_send_wr add_{.sg_list = &atomic_sge_,
                   .num_sge = 1,
                   .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                   .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr swap_{.sg_list = &atomic_sge_,
                    .num_sge = 1,
                    .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                    .send_flags = IBV_SEND_SIGNALED};
  std::vector<ibv_sge> sges_;
  alignas(cache_line) std::array<std::byte, most_inline> staging_;  // Where an inline message is built.

  struct alignas(cache_line) Receive {
    ibv_recv_wr request;
    ibv_sge sge;
  };
  std::vector<Receive> batch_;  // Linked, so that one call posts them all.
  std::size_t batched_ = 0;

  RegisteredArena arena_;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> cq_;
  Owned<ibv_srq> srq_;
  Descriptor wake_fd_, epoll_fd_;
  SparseTable<Connection> table_;                         // By peer.
  std::vector<std::unique_ptr<Connection>> connections_;  // All of them; changed under the connector's mutex.
  std::vector<Connection*> opened_;                       // Those that the data path has seen ready.
  std::vector<Connection*> credit_return_waits_;          // Those that had no room to return credits.
  // A queue pair that was released is `closing_` until its last-WQE event, and then `flushed_` until a poll
  // has found the completion queue empty.
  std::vector<Connection*> closing_, flushed_;
  std::mutex failures_mutex_;
  std::vector<Failure> failures_;
};

}  // namespace vb::netmod::verbs
