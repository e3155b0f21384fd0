// Strings whose length the caller may ask for first.
#pragma once

#include "api/checks.hpp"

namespace vb::api {

// Writes what fits in `capacity` characters, terminated, and sets `capacity` to what the whole would need.
// With a capacity of 0, `out` may be null.
inline void return_string(std::string_view text, char* out, int& capacity) {
  check_not_negative(capacity, "the buffer's length", MPI_ERR_ARG);
  if (capacity > 0) {
    check_pointer(out, "the buffer");
    copy_string(text, out, static_cast<std::size_t>(capacity));
  }
  capacity = static_cast<int>(text.size()) + 1;
}

}  // namespace vb::api
