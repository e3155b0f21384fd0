// The netmod between jobs. It has messages only.
#pragma once

#include "netmod/netmod.hpp"
#include "netmod/tcp/socket.hpp"

namespace vb::netmod::tcp {

// What any job knows a process by.
struct Identity {
  std::uint64_t job;
  std::uint32_t rank, node;
  SocketAddress place;
  std::uint64_t secret;  // A connection must quote it.
};

// The caller's numbers for the processes of other jobs. Any thread may ask.
struct PeerResolver {
  Peer (*admit)(const Identity& identity);
  Identity (*identity_of)(Peer peer);
  // Whether a message of that type may well find that its receiver has finished.
  bool (*dispensable)(MessageType type);
};

// Fills in the place and the secret. Channel 0 must be opened last, since it accepts the connections of all.
std::unique_ptr<Netmod> open(Identity& own, unsigned channels, PeerResolver resolver);

}  // namespace vb::netmod::tcp
