// How data is written in a file: as in memory, in external32, or as a user's functions convert it.
#pragma once

#include <functional>
#include <string>

#include "dtype/buffer.hpp"

namespace vb::io {

// A user's data in one call.
struct Items {
  const void* address;
  Count count;
  const dtype::Datatype& type;
  dtype::Buffer bytes;
};

struct Representation {
  // Throw for an unknown name, and for one that is taken.
  static const Representation& named(std::string_view name);
  static void add(Representation added);

  // Between the first `elements` of the items and their form in the file.
  using Convert = std::function<void(const Items& items, Count elements, std::byte* in_file)>;

  // In the file, of one item of any type.
  Count size_of(const dtype::Datatype& type) const;

  std::string name;
  std::function<Count(const dtype::Datatype& element)> element_size;  // Empty if all are as in memory.
  Convert read, write;                                                // Empty if the bytes are.
};

// How many whole elements of the items the first `bytes` of their form in the file hold.
Count elements_in(const Representation& representation, const Items& items, Count bytes);

}  // namespace vb::io
