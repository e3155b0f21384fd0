// From an exception to an error code and the error handler.
#pragma once

#include <string_view>

#include "comm/errhandler.hpp"

namespace vb::api {

// Inside a catch block: makes an error code for the exception, runs the handler of the object `scope` (or of
// MPI_COMM_SELF if there is none), and returns the code. What a C++ handler throws passes to the caller.
[[gnu::cold]] int report_error(const char* call, Handle scope);

// A code of that class, for which MPI_Error_string gives the call, the rank and `cause`.
int make_error_code(int error_class, const char* call, std::string_view cause);

// Thrown by MPI_Comm_call_errhandler and its siblings, for `report_error` to run the handler and return
// MPI_SUCCESS. Run inside the call, a handler's exception would be taken for the call's own failure.
struct HandlerCall {
  Ref<comm::Errhandler> handler;  // Null stands for MPI_ERRORS_ARE_FATAL, which prints `text`.
  Handle scope;
  int code;
  std::string text;
};

// Holds the handler of MPI_FILE_NULL.
comm::ErrorScope& default_file_scope();

}  // namespace vb::api
