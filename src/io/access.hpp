// Moving data between memory and a file's view.
#pragma once

#include "io/file.hpp"

namespace vb::io {

// One rank's part of a call: `data`, in the file's representation, and the byte of the view where it begins.
struct FileAccess {
  File& file;
  Count from;
  dtype::Buffer data;
  bool writing;
};

// These return the bytes that were moved, which fall short only for a read at the end of the file.
Count access_independently(const FileAccess& access);
Count access_collectively(const FileAccess& access);

// The size in bytes. In atomic mode it reflects each write wholly or not at all.
Count file_size(File& file);

// Converts as the representation needs, and returns the bytes of `items` that were moved.
Count transfer(File& file, Count etypes, const Items& items, bool writing, bool collective);

}  // namespace vb::io
