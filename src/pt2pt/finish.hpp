// Sends that outlive their requests.
#pragma once

#include <memory>

#include "base/object.hpp"

namespace vb::pt2pt {

// If the runtime is about to lose its last holder, waits until every buffered message has been sent.
void finish_sends();
void detach_send_buffer(std::unique_ptr<Attachment>& buffer);

}  // namespace vb::pt2pt
