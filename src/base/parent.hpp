#pragma once

#include <sys/types.h>

#include <fstream>
#include <string>

#include "base/format.hpp"
#include "base/text.hpp"

namespace vb {

// It is 0 if the process has gone.
inline pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return static_cast<pid_t>(parse_integer(line.substr(5)).value_or(0));
  }
  return 0;
}

}  // namespace vb
