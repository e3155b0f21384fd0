// The service thread. While the application computes, it accepts connections, runs the service channel, and
// polls the application's channels when a netmod needs that.
#pragma once

#include "runtime/channel.hpp"

namespace vb::runtime {

inline constinit thread_local bool is_service_thread = false;

// `remote` may be null.
void start_service_thread(Channel& channel, netmod::Netmod* remote);
void stop_service_thread();

}  // namespace vb::runtime
