// Finds the TCP sockets that another library opens inside a call and does not hand out.
#pragma once

#include <set>

namespace vb {

// This process's, but for the `older` ones. Empty without /proc.
std::set<int> tcp_sockets(const std::set<int>& older = {});

}  // namespace vb
