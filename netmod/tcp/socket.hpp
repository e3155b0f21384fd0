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
// The connection is made, or found to be refused, by the time that it can be written to.
Descriptor dial(SocketAddress place);
// Whether a call that failed with this errno, or 0 for the end of its data, had reached a listener.
bool was_dropped(int error);

using vb::random_number;

}  // namespace vb::netmod::tcp
