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
  // `named` throws for an unknown name, and `add` for one that is taken.
  static const Representation& named(std::string_view name);
  static void add(Representation added);

  // Converts between the first `elements` of the items and their form in the file.
  using Convert = std::function<void(const Items& items, Count elements, std::byte* in_file)>;

  // The size in the file of one item of any type.
  Count size_of(const dtype::Datatype& type) const;
  // The type as it lies in the file, where elements have the representation's sizes and need no alignment.
  Ref<dtype::Datatype> type_in_file(dtype::Datatype& outermost) const;

  bool is_users() const { return element_size && !is_external32; }

  std::string name;
  std::function<Count(const dtype::Datatype& element)> element_size;  // Empty if sizes are as in memory.
  Convert read, write;  // A user's functions. Empty if the bytes need no conversion.
  bool is_external32 = false;
};

// How many whole elements of the items the first `bytes` of their form in the file hold.
Count elements_in(const Representation& representation, const Items& items, Count bytes);

}  // namespace vb::io
