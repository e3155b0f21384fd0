// What a rank does for its user before it dies of a signal or a fatal error, as VERBENA_ON_FAILURE says.
#pragma once

#include <array>
#include <csignal>
#include <string_view>

namespace vb {

// These go to the thread that is at fault. If it blocks them, the kernel kills the process at once.
inline constexpr std::array crash_signals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

// Installs a handler for each of those that the program neither handles nor ignores.
void catch_crashes();

// After the message of a fatal error. It returns unless the setting asks for a core or a debugger. If the
// caller is not `at_fault`, the stack is printed only in those two cases.
void diagnose_fatal_error(bool at_fault);

// `abort_job_now` for MPI_Abort, which is no fault of the code that calls it.
[[noreturn]] void abort_job_on_request(int status, std::string_view reason);

}  // namespace vb
