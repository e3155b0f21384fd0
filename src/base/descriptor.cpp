#include "base/descriptor.hpp"

#include <filesystem>

#include "base/text.hpp"

namespace vb {

// posix_spawn_file_actions_addclosefrom_np would need glibc 2.34. The listing's own descriptor is among those
// listed, and posix_spawn passes over one that is closed by then.
void close_all_but_standard_streams(posix_spawn_file_actions_t& files) {
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unlisted)) {
    if (const auto number = parse_integer(entry.path().filename().native()); number > STDERR_FILENO)
      posix_spawn_file_actions_addclose(&files, static_cast<int>(*number));
  }
}

}  // namespace vb
