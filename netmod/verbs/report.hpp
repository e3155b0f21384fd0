// What verbena-info says about the host's RDMA devices.
#pragma once

#include <string>
#include <vector>

namespace vb::netmod::verbs {

// One line for each port, and one that says which of them this process would use or why none.
std::vector<std::string> describe_devices();

}  // namespace vb::netmod::verbs
