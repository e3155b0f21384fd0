// Puts and gets on memory that this process has mapped. They are inline, so that a caller who knows that the
// target is mapped pays for no virtual call, and one who knows that the data is contiguous only for the copy.
#pragma once

#include "rma/route.hpp"

namespace vb::rma {

// Both sides have one size. They are passed by value, so that they can stay in registers.
[[gnu::always_inline]] inline void copy_mapped(Buffer from, Buffer to) {
  if (from.contiguous() && to.contiguous()) [[likely]]
    return copy_bytes(to.base, from.base, from.size);
  dtype::copy(Buffer(from), Buffer(to));
}

// The target's side is given in the target's own addresses.
[[gnu::always_inline]] inline void mapped_put(const Route& route, Buffer from, Buffer to) {
  copy_mapped(from, route.mapped(to));
}
[[gnu::always_inline]] inline void mapped_get(const Route& route, Buffer to, Buffer from) {
  copy_mapped(route.mapped(from), to);
}

// The same as `update_memory`, for sides of any layout and in any kind of memory.
void update_buffer(Control& control, bool by_lock, const Update& update, const Buffer& place);

}  // namespace vb::rma
