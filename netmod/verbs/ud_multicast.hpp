// A port's membership of a multicast group.
#pragma once

#include "netmod/multicast.hpp"
#include "netmod/netmod.hpp"
#include "netmod/verbs/device.hpp"

namespace vb::netmod::verbs {

// The device must outlive the result.
std::unique_ptr<Multicast> join_group(const Device& device, std::uint64_t choice);

}  // namespace vb::netmod::verbs
