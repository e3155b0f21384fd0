// What verbena-info and the runtime's warnings say about the host's RDMA devices.
#pragma once

#include <string>
#include <vector>

namespace vb::netmod::verbs {

// One line for each port, and one that says which of them a host's first rank would use or why none.
std::vector<std::string> describe_devices();
// The ports that are not active, with the remedy. It is empty if there are none.
std::string inactive_ports();
// One line for each port, with tabs between these: name, kind, Gb/s, MTU, network, firmware, PCIe lanes in
// use and possible, and why no rank would use it, which is empty for a rail. bench/check_survey.py reads
// them.
std::vector<std::string> tabulate_ports();

}  // namespace vb::netmod::verbs
