// Sends that outlive their requests.
#pragma once

namespace vb::pt2pt {

// If the runtime is about to lose its last holder, waits until every buffered message has been sent.
void finish_sends();

}  // namespace vb::pt2pt
