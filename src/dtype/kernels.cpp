#include "dtype/kernels.hpp"

#include <cstring>

#include "base/bytes.hpp"

namespace vb::dtype {
namespace {

// Calls `loop` with a function that copies `size` bytes, by one or two moves of fixed width if they are few.
template <Count width = 1, class Loop>
[[gnu::always_inline]] inline void with_move(Count size, Loop loop) {
  if constexpr (width > 64) {
    loop([size](Address to, Address from) { std::memcpy(pointer(to), pointer(from), size); });
  } else if (size == width) {
    loop([](Address to, Address from) { std::memcpy(pointer(to), pointer(from), width); });
  } else if (width > 1 && size < 2 * width) {
    loop([last = size - width](Address to, Address from) {
      std::memcpy(pointer(to), pointer(from), width);
      std::memcpy(pointer(to + last), pointer(from + last), width);
    });
  } else {
    with_move<2 * width>(size, loop);
  }
}

}  // namespace

void copy_strided(Address to, Count to_stride, Address from, Count from_stride, Count size, Count count) {
  with_move(size, [=](auto move) mutable {
#pragma GCC unroll 4
    for (; count > 0; --count, to += to_stride, from += from_stride) move(to, from);
  });
}

void copy_listed(Direction direction, Address stream, Address user, std::span<const Count> offsets,
                 Count size) {
  with_move(size, [=](auto move) mutable {
    if (direction == Direction::pack) {
#pragma GCC unroll 2
      for (const Count offset : offsets) move(std::exchange(stream, stream + size), user + offset);
    } else {
#pragma GCC unroll 2
      for (const Count offset : offsets) move(user + offset, std::exchange(stream, stream + size));
    }
  });
}

}  // namespace vb::dtype
