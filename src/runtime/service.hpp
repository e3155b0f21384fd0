// The service thread. While the application computes, it accepts connections, runs the service channel, and
// polls the application's channels when a netmod needs that.
#pragma once

#include "runtime/channel.hpp"

namespace vb::runtime {

inline constinit thread_local bool is_service_thread = false;

// `remote` may be null. The thread kills the process if `launcher_death` becomes readable.
void start_service_thread(Channel& channel, netmod::Netmod* remote, int launcher_death);
// From then on the service thread calls `serve` whenever the descriptor is readable. One thread at a time may
// call this, with no channel's lock held.
void add_service(int descriptor, std::function<void()> serve);
void stop_service_thread();

}  // namespace vb::runtime
