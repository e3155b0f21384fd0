// The least of fmt that has fmt::format and fmt::print. Include this, and none of fmt's own headers.
#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000
#include <fmt/format.h>
#endif

namespace vb {

// The text of a fmt::format_string. fmt 9 has only the conversion, which fmt 12 deprecates.
fmt::string_view text_of_format(const auto& format) {
#if FMT_VERSION >= 100000
  return format.get();
#else
  return format;
#endif
}

}  // namespace vb
