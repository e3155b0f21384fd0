// The target's side of the handler path.
#pragma once

#include <cstdint>

namespace vb::rma {

// Frees what this process keeps as a target of the window whose Control has this address. No request of that
// window may be under way.
void stop_serving(std::uint64_t control);

}  // namespace vb::rma
