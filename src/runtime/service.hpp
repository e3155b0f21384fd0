// The service thread. It accepts connections and runs the service channel while the application computes.
#pragma once

#include "runtime/channel.hpp"

namespace vb::runtime {

// `remote` may be null.
void start_service_thread(Channel& channel, netmod::Netmod* remote);
void stop_service_thread();

}  // namespace vb::runtime
