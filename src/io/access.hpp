// Moving data between memory and a file's view.
#pragma once

#include "io/file.hpp"

namespace vb::io {

// One rank's part of a call: `data`, in the file's representation, and the byte of the view where it begins.
struct Access {
  File& file;
  Count from;
  dtype::Buffer data;
  bool writing;
};

// These return the bytes that were moved, which fall short only for a read at the end of the file.
Count alone(const Access& access);
Count collectively(const Access& access);

// In bytes. In atomic mode it shows no part of a write.
Count file_size(File& file);

// Converts as the representation needs, and returns the bytes of `items` that were moved.
Count transfer(File& file, Count etypes, const Items& items, bool writing, bool collective);

}  // namespace vb::io
