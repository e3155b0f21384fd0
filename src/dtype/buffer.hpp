// A user's data as the layers above see it: a stream of bytes, wherever they lie in memory.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>

#include "base/bytes.hpp"
#include "dtype/datatype.hpp"

namespace vb::dtype {

// Bytes `first` to `first + size` of the packed form of consecutive items of `type` at `base`. If `type` is
// null they are simply the bytes at `base`. It owns nothing: to outlive the call, keep a Ref to `type`.
struct Buffer {
  std::byte* base = nullptr;
  std::size_t size = 0;
  const Datatype* type = nullptr;
  std::size_t first = 0;

  static Buffer raw(const void* address, std::size_t size) {
    return {static_cast<std::byte*>(const_cast<void*>(address)), size};
  }
  // `address` may be null (MPI_BOTTOM). The type must be committed.
  [[gnu::always_inline]] static Buffer of(const void* address, Count count, const Datatype& type) {
    const auto size = static_cast<std::size_t>(count * type.size);
    if (type.contiguous || size == 0 || (count == 1 && type.dense))
      return raw(offset(address, type.true_lb), size);
    return {offset(address, 0), size, &type};
  }
  // Address arithmetic that is also defined for MPI_BOTTOM.
  static std::byte* offset(const void* address, Count bytes) {
    return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) +
                                        static_cast<std::uintptr_t>(bytes));
  }

  bool contiguous() const { return type == nullptr; }
  [[gnu::always_inline]] Buffer slice(std::size_t from, std::size_t length) const {
    return contiguous() ? Buffer{offset(base, static_cast<Count>(from)), length}
                        : Buffer{base, length, type, first + from};
  }

  // Copies `length` bytes of the stream, starting at any byte `from`, out of or into the user's memory.
  [[gnu::always_inline]] void pack(std::size_t from, std::size_t length, void* out) const {
    contiguous() ? copy_bytes(out, base + from, length) : pack_typed(from, length, out);
  }
  [[gnu::always_inline]] void unpack(std::size_t from, std::size_t length, const void* in) const {
    contiguous() ? copy_bytes(base + from, in, length) : unpack_typed(from, length, in);
  }
  // `pack` for another core to read: past the caches if `streaming`.
  [[gnu::always_inline]] void share(std::size_t from, std::size_t length, std::byte* out,
                                    bool streaming) const {
    streaming ? stream(from, length, out) : pack(from, length, out);
  }

  // Fills `runs` with the stream's pieces from byte `from` on, adjacent ones merged, and returns how many.
  std::size_t iov(std::size_t from, std::span<iovec> runs) const;
  // The mean length of those pieces, in constant time.
  std::size_t mean_run() const;

  void stream(std::size_t from, std::size_t length, std::byte* out) const;
  void pack_typed(std::size_t from, std::size_t length, void* out) const;
  void unpack_typed(std::size_t from, std::size_t length, const void* in) const;
};

// Copies the whole of `from` into the start of `to`, which is at least as long and does not overlap it.
void copy(const Buffer& from, const Buffer& to);

}  // namespace vb::dtype
