// The file that VERBENA_SETTINGS_FILE names. docs/benchmarking.md gives its format.
#pragma once

#include <string>
#include <vector>

namespace vb {

struct Assignment {
  // Without its quotes and the comment. A # inside a path starts no comment.
  std::string value(bool path) const;

  std::string place;  // The file and the line, for messages.
  std::string name;   // In capitals.
  std::string rest;   // All that follows the =.
};

// None for a blank path. Throws if the file cannot be read or is of a later format.
std::vector<Assignment> read_settings_file(const std::string& path);

}  // namespace vb
