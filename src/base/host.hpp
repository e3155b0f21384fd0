// The host that this process runs on, and warnings about it.
#pragma once

#include <string>
#include <string_view>

namespace vb {

// For messages only.
std::string host_name();

// Bytes in a cache line of this host, or `cache_line` if it does not say.
std::size_t host_cache_line();

// The processes that pass the same `group` share the warnings of `warn_once_on_host`. Call it before other
// threads start.
void share_warnings(std::string_view group);
// From any thread. Warns unless a process of the group has done so about that `subject`, and still runs.
void warn_once_on_host(std::string_view subject, const std::string& text);

}  // namespace vb
