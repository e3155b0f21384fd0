#include "base/error.hpp"

#include <unistd.h>

#include <cstdio>
#include <system_error>

namespace vb {

void say(std::string_view text) {
  // One write, so that lines from several ranks do not mix.
  const std::string line = reporter.rank < 0 ? fmt::format("Verbena: {}\n", text)
                                             : fmt::format("Verbena rank {}: {}\n", reporter.rank, text);
  std::fputs(line.c_str(), stderr);
}

void abort_job(int status, std::string_view reason) {
  say(reason);
  std::fflush(nullptr);  // Launchers answer an abort with SIGKILL.
  if (reporter.abort_job != nullptr) reporter.abort_job(status);
  _exit(status);
}

std::string errno_text(int number) { return std::generic_category().message(number); }

}  // namespace vb
