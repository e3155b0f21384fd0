#include "dtype/kernels.hpp"

#include <cstring>

#include "base/bytes.hpp"

namespace vb::dtype {
namespace {

// Calls `loop` with a function that copies `size` bytes, by one or two moves of fixed width if they are few.
template <Count width = 1, class Loop>
[[gnu::always_inline]] inline void with_move(Count size, Loop loop) {
  if constexpr (width > 64) {
    loop([size](Address to, Address from) { copy_long(pointer(to), pointer(from), size); });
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

template <class Move>
[[gnu::always_inline]] inline void strided(Move move, Address to, Count to_stride, Address from,
                                           Count from_stride, Count count) {
  for (; count >= 4; count -= 4, to += 4 * to_stride, from += 4 * from_stride) {
    move(to, from);
    move(to + to_stride, from + from_stride);
    move(to + 2 * to_stride, from + 2 * from_stride);
    move(to + 3 * to_stride, from + 3 * from_stride);
  }
  for (; count > 0; --count, to += to_stride, from += from_stride) move(to, from);
}

// Packs words with one store for every 16 bytes. A store holds a queue entry until its line has come from the
// receiver's cache, so wider stores keep more lines on their way. Returns how many words it packed.
template <class Word>
Count pack_words(Address to, Address from, Count stride, Count count) {
  using Vector [[gnu::vector_size(16)]] = Word;
  constexpr Count lanes = sizeof(Vector) / sizeof(Word);
  const auto move = [stride](Address out, Address in) {
    const auto word = [&](Count i) { return load<Word>(pointer(in + i * stride)); };
    Vector words;
    if constexpr (lanes == 2) {
      words = Vector{word(0), word(1)};
    } else {
      words = Vector{word(0), word(1), word(2), word(3)};
    }
    std::memcpy(pointer(out), &words, sizeof words);
  };
  strided(move, to, sizeof(Vector), from, static_cast<Count>(lanes * static_cast<Address>(stride)),
          count / lanes);
  return count / lanes * lanes;
}

}  // namespace

void copy_strided(Address to, Count to_stride, Address from, Count from_stride, Count size, Count count) {
  Count done = 0;
  if (size == 8 && to_stride == 8) done = pack_words<std::uint64_t>(to, from, from_stride, count);
  if (size == 4 && to_stride == 4) done = pack_words<std::uint32_t>(to, from, from_stride, count);
  // Short blocks that lie lines apart, as on the face of an array, outrun the processor's own prefetching.
  if (constexpr Count line = 64, ahead = 24;
      done == 0 && size <= line && from_stride >= 4 * line && count > ahead) {
    return with_move(size, [=](auto move) {
      const auto fetch_and_move = [=](Address out, Address in) {
        __builtin_prefetch(pointer(in + ahead * static_cast<Address>(from_stride)));
        move(out, in);
      };
      strided(fetch_and_move, to, to_stride, from, from_stride, count);
    });
  }
  with_move(size, [=](auto move) {
    strided(move, to + done * to_stride, to_stride, from + done * from_stride, from_stride, count - done);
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
