#include "base/error.hpp"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace vb {
void print_line(std::string_view text) {
  // One write, so that lines from several ranks do not mix.
  const std::string line = reporter.rank < 0 ? fmt::format("Verbena: {}\n", text)
                                             : fmt::format("Verbena rank {}: {}\n", reporter.rank, text);
  std::fputs(line.c_str(), stderr);
}

// It calls abort and not abort_job, so as to leave a core file or stop in the debugger.
void assertion_failed(const char* condition, const char* file, int line) {
  print_line(fmt::format("internal error: {}:{}: the assertion {} has failed", file, line, condition));
  std::abort();
}

std::string errno_text(int number) { return std::generic_category().message(number); }

}  // namespace vb
