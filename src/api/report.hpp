// From an exception to an error code and the error handler.
#pragma once

#include <string_view>

#include "base/object.hpp"

namespace vb::api {

// Inside a catch block: makes an error code for the exception, runs the handler of the object `scope` (or of
// MPI_COMM_SELF if there is none), and returns the code.
[[gnu::cold]] int report_error(const char* call, Handle scope) noexcept;

// A code of that class, for which MPI_Error_string gives the call, the rank and `cause`.
int make_error_code(int error_class, const char* call, std::string_view cause);

}  // namespace vb::api
