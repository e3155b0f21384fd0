// One channel's queues: a completion queue, a shared receive queue, and the buffers of both directions.
#pragma once

#include <atomic>
#include <cstdlib>
#include <vector>

#include "base/lock.hpp"
#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

class Connection;
class Connector;

struct QueueSizes {
  static constexpr std::size_t buffer_bytes = round_up(sizeof(Header) + max_payload, cache_line);
  // Room for a peer's credits, its two credit returns and a batch that is not yet posted again.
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
  bool called_by(Peer peer) override { return find(peer) != nullptr; }
  bool poll() override;
  void arm() override;
  void disarm() override;
  int descriptor() const override { return epoll_fd_.get(); }
  bool drained() override;

  // For the connector, under its mutex.
  Connection* find(Peer peer) const { return std::atomic_ref(table_[peer]).load(std::memory_order_acquire); }
  Connection& add(Peer peer);
  void wake() const;
  std::uint32_t credits_per_peer() const;

  const Device& device;
  const unsigned channel;

 private:
  friend class Connection;
  struct Free {
    void operator()(Connection** table) const { std::free(table); }
  };
  std::byte* buffer(std::size_t index) const { return arena_.data() + index * QueueSizes::buffer_bytes; }
  bool poll_own();
  void receive(const ibv_wc& completion);
  void release_receive(std::uint64_t index);

  Connector& connector_;
  Receiver& receiver_;
  VerbsContext* const
      second_rail_;  // The channel's context on a second rail, which only reads. This one polls it.
  const Peer self_, peers_;
  const QueueSizes sizes_;

  // Shared by the connections. A request is unsignaled while no later one on its queue pair is signaled,
  // for nothing will give back its slot and its buffer. At most half of either is ever left so.
  std::uint32_t cq_room_;  // Requests that the completion queue can still take, should they all fail.
  std::uint32_t unsignaled_allowance_;  // How many more unsignaled requests would make that half. At least 1.
  std::uint32_t unsignaled_buffers_ = 0;
  std::vector<std::byte*> free_buffers_;
  ibv_send_wr wr_{};  // Filled in again for each post.
  ibv_send_wr* bad_wr_ = nullptr;
  ibv_sge sge_{}, staging_sge_{}, atomic_sge_{.length = sizeof(std::uint64_t)};
  // The commonest requests stand ready.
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
    ibv_sge piece;
  };
  std::vector<Receive> batch_;  // Chained.
  std::size_t batched_ = 0;

  RegisteredArena arena_;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> cq_;
  Owned<ibv_srq> srq_;
  Descriptor wake_fd_, epoll_fd_;
  std::unique_ptr<Connection*[], Free> table_;            // By peer. Untouched pages take no memory.
  std::vector<std::unique_ptr<Connection>> connections_;  // The connector's view.
  std::vector<Connection*> opened_;                       // The data path's.
  std::vector<Connection*> credit_return_waits_;          // Those that had no room to return credits.
};

}  // namespace vb::netmod::verbs
