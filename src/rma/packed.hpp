// The NIC path's way for data that has many short runs at the target. A work request covers one run there, so
// such data travels packed, in the handler path's messages, and the target's CPU scatters or gathers it.
#pragma once

#include "rma/target.hpp"

namespace vb::rma {

// Whether that costs less than the work requests for all the runs.
bool pays_to_pack(const Target& target, const Buffer& place, std::size_t requests_per_run = 1);

void put_packed(Target& target, const Buffer& from, const TargetBuffer& to, Completion& completion);
void get_packed(Target& target, const Buffer& to, const TargetBuffer& from, Completion& completion);
// It has taken effect when this returns. The caller keeps all other accumulates off the elements meanwhile.
void accumulate_packed(Target& target, const Update& update, const Buffer& place);

}  // namespace vb::rma
