// The info hints of a file.
#pragma once

#include "comm/info.hpp"

namespace vb::io {

struct FileHints {
  // Takes what `info` gives, for a file that `ranks` ranks have open. If `warn`, it warns of each hint for
  // files that it does not follow.
  void take(const comm::Info& info, int ranks, bool warn);
  bool operator==(const FileHints&) const = default;

  bool collective_buffering = true;
  Count cb_buffer_size = 4 << 20;
  Count cb_nodes = 0;  // How many ranks aggregate.
};

// The mode of a new file, from the hint file_perm. `info` may be null. A bad value throws, since a file with
// other permissions than were meant may be open to the wrong people.
unsigned file_permissions(const comm::Info* info);

}  // namespace vb::io
