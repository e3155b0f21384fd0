// The file that VERBENA_SETTINGS_FILE names. docs/benchmarking.md gives its format.
#pragma once

#include <string>
#include <vector>

namespace vb {

struct Assignment {
  std::string place;  // The file and the line, for messages.
  std::string name;   // In capitals.
  std::string value;
};

// None for a blank path. Throws if the file cannot be read or is of a later format.
std::vector<Assignment> read_settings_file(const std::string& path);

}  // namespace vb
