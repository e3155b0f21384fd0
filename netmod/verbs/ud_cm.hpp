// The process's datagram queue pair. It carries handshakes, and may lose, repeat or reorder them.
#pragma once

#include "netmod/verbs/connection_manager.hpp"

namespace vb::netmod::verbs {

class UdCm final : public ConnectionManager {
 public:
  explicit UdCm(const Device& device);

  void fill_address(Address& address) const override { address.qpn = qp_->qp_num; }
  int send(Peer peer, const Address& to, const Handshake& handshake) override;
  std::optional<Delivery> receive() override;
  int descriptor() const override { return events_->fd; }

 private:
  static constexpr std::uint32_t sends = 32, receives = 224;
  struct CmPacket {
    ibv_grh route;  // Room for it comes first in every received datagram.
    Handshake handshake;
  };
  CmPacket& packet(std::size_t index) const { return reinterpret_cast<CmPacket*>(arena_.data())[index]; }
  void post_receive(std::uint64_t index);

  const Device& device_;
  RegisteredArena arena_;
  std::array<Owned<ibv_ah>, sends> paths_;  // Each lives until its send has completed.
  std::uint64_t posted_ = 0, completed_ = 0;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> sent_, received_;
  Owned<ibv_qp> qp_;
};

}  // namespace vb::netmod::verbs
