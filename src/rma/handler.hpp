// What the handler path offers beyond path.hpp.
#pragma once

#include "rma/path.hpp"

namespace vb::rma {

// Sends a request whose reply shows that the earlier ones have taken effect.
void confirm_requests(Target& target, Completion& completion);
// The same as the path's accumulate followed by `confirm_requests`, with one message less.
void accumulate_confirmed(Target& target, const Update& update, const Buffer& place, Completion& completion);

}  // namespace vb::rma
