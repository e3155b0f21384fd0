// The three ways to report trouble: an error for the caller, the end of the job, and a warning.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "base/format.hpp"
#include "base/object.hpp"

namespace vb {

// Thrown on cold paths only. The generated entry point adds the call's name and the rank, and hands it to
// the error handler, so a message states just "the cause; the remedy".
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message) : std::runtime_error(message), code(code) {}
  int code;               // An MPI error class, or the code that a user's callback returned.
  Ref<Object> raised_on;  // The object whose error handler applies, if not one of the call's arguments.
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_mpi_error(int code, fmt::format_string<Args...> text,
                                                            Args... args) {
  throw Error(code, fmt::vformat(text_of_format(text), fmt::make_format_args(args...)));
}

// The rank that messages name, and how to end the whole job. The runtime fills this in once it has reached
// the launcher.
struct Reporter {
  int rank = -1;
  void (*abort_through_launcher)(int status) = nullptr;
};
inline constinit Reporter reporter;

// Writes one line to standard error, after the library's name and the rank.
void print_line(std::string_view text);
[[noreturn]] void abort_job_now(int status, std::string_view reason);
// The same with status 1, after a pause. The fault may merely be the result of another rank's death, and the
// pause lets the launcher name that rank and end the job with its status.
[[noreturn]] void abort_job_after_pause(std::string_view reason);

// For faults that leave no way to go on, such as a broken connection.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void abort_job(fmt::format_string<Args...> text, Args... args) {
  abort_job_after_pause(fmt::vformat(text_of_format(text), fmt::make_format_args(args...)));
}

template <class... Args>
[[gnu::cold, gnu::noinline]] void warn(fmt::format_string<Args...> text, Args... args) {
  print_line("warning: " + fmt::vformat(text_of_format(text), fmt::make_format_args(args...)));
}

std::string errno_text(int number);

// Thrown when the machine or a setting keeps a part from starting. It reaches users as MPI_ERR_OTHER.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void throw_setup_error(fmt::format_string<Args...> text,
                                                              Args... args) {
  throw std::runtime_error(fmt::vformat(text_of_format(text), fmt::make_format_args(args...)));
}

}  // namespace vb
