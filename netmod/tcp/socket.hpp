// TCP sockets that never block, on the one IPv4 address that this process uses for other jobs.
#pragma once

#include <cstdint>

#include "base/descriptor.hpp"

namespace vb::netmod::tcp {

// In network order.
struct Place {
  std::uint32_t ip, port;
};

// These throw if the system refuses.
Descriptor listen_anywhere(Place& chosen);
// The connection is made, or found to be refused, by the time that it can be written to.
Descriptor dial(Place place);
// Nothing if nobody waits.
Descriptor answer(const Descriptor& listener);

std::uint64_t random_number();

}  // namespace vb::netmod::tcp
