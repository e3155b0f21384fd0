// Telling the user of an info hint that is not followed.
#pragma once

#include <string_view>

namespace vb {

// Prints "the hint KEY=VALUE" and then `outcome`, such as "is ignored; use true or false". Programs pass one
// info object to many calls, so a process warns once for each key and outcome.
void warn_of_hint(std::string_view key, std::string_view value, std::string_view outcome);

}  // namespace vb
