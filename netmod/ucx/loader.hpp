// Loads UCX, or a library that brings it along, so that it leaves the application's signals and memory alone.
#pragma once

#include <string>

namespace vb::netmod::ucx {

// Returns what dlopen does.
void* load_library(const std::string& file);

// Whether the user has chosen for or against UCX's memory hooks. Otherwise they are off.
bool memory_hooks_are_chosen();

// Whether the UCX that another library has loaded was built for several threads.
bool loaded_ucx_has_threads();

}  // namespace vb::netmod::ucx
