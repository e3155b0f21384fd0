// Address space that is kept back for the messages already in flight when an allocation fails. It is never
// touched, so it takes no memory.
#pragma once

namespace vb {

// These may be called from any thread.

// Does nothing if the reserve is held already, or if the system refuses it.
void hold_memory_reserve();
// Returns the reserve to the system, where malloc finds it. False if it was not held.
bool release_memory_reserve();
// Whether the process is close to a limit on its address space or its committed memory.
bool memory_is_short();

}  // namespace vb
