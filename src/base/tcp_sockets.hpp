// Finds the TCP sockets that another library opens inside a call and does not hand out.
#pragma once

#include <set>

namespace vb {

// Returns this process's TCP sockets, except those in `older`. It is empty without /proc.
std::set<int> tcp_sockets(const std::set<int>& older = {});

}  // namespace vb
