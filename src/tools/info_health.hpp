// The part of verbena-info's report that looks at this node: its launchers, its limits and its faults.
#pragma once

namespace vb {

void print_health();

}  // namespace vb
