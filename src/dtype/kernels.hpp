// Loops that copy many blocks of one size between a user's memory and a packed stream.
#pragma once

#include <cstddef>
#include <span>

#include "dtype/walk.hpp"

namespace vb::dtype {

enum class Direction : bool { pack, unpack };

inline std::byte* pointer(Address address) { return reinterpret_cast<std::byte*>(address); }

void copy_strided(Address to, Count to_stride, Address from, Count from_stride, Count size, Count count);
void copy_listed(Direction direction, Address stream, Address user, std::span<const Count> offsets,
                 Count size);

}  // namespace vb::dtype
