// A connection manager carries the handshakes that connect queue pairs, either in UD datagrams (ud_cm.hpp) or
// through librdmacm (rdma_cm.cpp). Any handshake may be lost or repeated.
#pragma once

#include <optional>

#include "netmod/verbs/device.hpp"
#include "netmod/verbs/wire.hpp"

namespace vb::netmod::verbs {

// How a queue pair reaches its peer.
struct Path {
  static Path between(const Device& device, const QpInfo& own, const Location& to, const QpInfo& theirs) {
    return {device.path_to(to), static_cast<ibv_mtu>(std::min(device.location.mtu, to.mtu)), own.psn,
            theirs.psn};
  }
  ibv_ah_attr route;
  ibv_mtu mtu;
  std::uint32_t send_psn, receive_psn;
};

class ConnectionManager {
 public:
  struct Delivery {
    Handshake handshake;
    // Set if the connection manager resolves paths itself. In that case only the lower rank of a pair may
    // start a connection, and the higher rank asks it to.
    std::optional<Path> path;
  };

  virtual ~ConnectionManager() = default;
  // Fills in where this process is reached.
  virtual void fill_address(Address& address) const = 0;
  // An error number, or 0 if the handshake is on its way. It never blocks.
  virtual int send(Peer peer, const Address& to, const Handshake& handshake) = 0;
  // Call this until it returns nothing. After that, the next arrival makes `descriptor` readable.
  virtual std::optional<Delivery> receive() = 0;
  virtual int descriptor() const = 0;
};

}  // namespace vb::netmod::verbs
