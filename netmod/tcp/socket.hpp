// TCP sockets that never block, on the one IPv4 address that this process uses for other jobs.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/random.hpp"

namespace vb::netmod::tcp {

// In network order.
struct SocketAddress {
  std::uint32_t ip, port;
};

// These throw if the system refuses.
Descriptor listen_anywhere(SocketAddress& chosen);
// Starts to connect. Once the socket is writable, the connection has been made or refused.
Descriptor dial(SocketAddress place);
// Whether a connection that ended with this errno (0 for end of file) had reached a listener, which then
// dropped it.
bool was_dropped(int error);

using vb::random_number;

}  // namespace vb::netmod::tcp
