#include "netmod/verbs/ud_cm.hpp"

namespace vb::netmod::verbs {

UdCm::UdCm(const Device& device, AddressHandles& handles)
    : handles_(handles),
      events_(own(ibv_create_comp_channel(device.context.get()), "ibv_create_comp_channel")),
      received_(own(ibv_create_cq(device.context.get(), sizes.receives, nullptr, events_.get(), 0),
                    "ibv_create_cq")),
      qp_(device, received_.get(), sizes) {
  check(ibv_req_notify_cq(received_.get(), 0), "ibv_req_notify_cq");
}

int UdCm::send(Peer /*peer*/, const Address& to, const Handshake& handshake) {
  qp_.reap();
  RemotePort& port = handles_.port_of(to);
  if (ibv_ah* path = handles_.handle(port)) return qp_.send(path, to.qpn, bytes_of(handshake));
  return port.error != 0 ? port.error.load() : EINPROGRESS;
}

std::optional<ConnectionManager::Delivery> UdCm::receive() {
  for (bool armed = false;;) {
    ibv_wc done;
    if (ibv_poll_cq(received_.get(), 1, &done) != 1) {
      if (std::exchange(armed, true)) return std::nullopt;
      consume_events(*events_);
      check(ibv_req_notify_cq(received_.get(), 0), "ibv_req_notify_cq");
      continue;
    }
    std::optional<Delivery> delivery;
    if (const Bytes datagram = qp_.received(done); datagram.size() == sizeof(Handshake))
      delivery = {load<Handshake>(datagram.data())};
    qp_.repost(done);
    if (delivery) return delivery;
  }
}

}  // namespace vb::netmod::verbs
