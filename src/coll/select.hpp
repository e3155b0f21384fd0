// What the executors need to know of the settings that choose algorithms. algorithms.hpp declares the
// functions that do the choosing.
#pragma once

#include <string_view>

#include "coll/executors.hpp"

namespace vb::coll {

// The algorithm that the setting of barrier, bcast or allreduce names for all sizes. It is empty for "auto"
// and for a list.
std::string_view forced_algorithm(CallSummary::Collective collective);
bool is_reproducible();

}  // namespace vb::coll
