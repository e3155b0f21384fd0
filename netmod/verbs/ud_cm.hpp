// Handshakes in datagrams, over one UD queue pair for each process and rail.
#pragma once

#include "netmod/verbs/address_handles.hpp"
#include "netmod/verbs/connection_manager.hpp"
#include "netmod/verbs/ud_queue_pair.hpp"

namespace vb::netmod::verbs {

class UdCm final : public ConnectionManager {
 public:
  static constexpr UdQueuePair::Sizes sizes{.sends = 32, .receives = 128, .datagram = sizeof(Handshake)};
  UdCm(const Device& device, AddressHandles& handles);

  void fill_address(Address& address) const override { address.qpn = qp_.qpn(); }
  int send(Peer peer, const Address& to, const Handshake& handshake) override;
  std::optional<Delivery> receive() override;
  int descriptor() const override { return events_->fd; }

 private:
  AddressHandles& handles_;
  Owned<ibv_comp_channel> events_;
  Owned<ibv_cq> received_;
  UdQueuePair qp_;
};

}  // namespace vb::netmod::verbs
