// Sends that outlive their calls. These block; call them without a guard.
#pragma once

#include <memory>

#include "base/object.hpp"

namespace vb::pt2pt {

// Flushes all buffered-send buffers, and waits for the send requests that were freed.
void finish_sends();
// Flushes and drops the `send_buffer` of a communicator or session, which may be null.
void detach_send_buffer(std::unique_ptr<Attachment>& buffer);

}  // namespace vb::pt2pt
