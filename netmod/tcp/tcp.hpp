// The netmod between jobs that share neither memory nor a fabric. It has messages only. Asking the kernel for
// events takes longer than a message through shared memory, so an idle context leaves that to the service
// thread.
#pragma once

#include "netmod/netmod.hpp"
#include "netmod/tcp/socket.hpp"

namespace vb::netmod::tcp {

// Identifies a process to any job.
struct Identity {
  std::uint64_t job;
  std::uint32_t rank, node;
  SocketAddress place;
  std::uint64_t secret;  // A client must send it in its greeting.
};

// Translates between identities and the runtime's Peer numbers. Any thread may call it.
struct PeerResolver {
  Peer (*admit)(const Identity& identity);
  Identity (*identity_of)(Peer peer);
  // Whether a message of that type may be dropped silently if its receiver has finished.
  bool (*dispensable)(MessageType type);
};

// Fills in `own.place` and `own.secret`. Channel 0 must be opened last, since it accepts the connections of
// all channels.
std::unique_ptr<Netmod> open(Identity& own, unsigned channels, PeerResolver resolver);

}  // namespace vb::netmod::tcp
