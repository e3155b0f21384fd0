// Kinds of memory that the CPU cannot read or write, such as a GPU's. Host memory has no object here:
// wherever a kind is a pointer, null stands for it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace vb::memory {

// The predefined reduction operations on single numbers.
enum class ReduceOp : std::uint8_t { sum, prod, min, max, land, lor, lxor, band, bor, bxor };

// The type of those numbers.
struct Scalar {
  enum class Format : std::uint8_t { signed_integer, unsigned_integer, ieee_float, bfloat16 };
  Format format;
  std::size_t size;  // In bytes.
};

// Any thread may call these functions, also while it holds a channel's lock. Each has finished its work when
// it returns, and the ranges of one call never overlap.
class MemoryKind {
 public:
  MemoryKind() = default;
  MemoryKind(const MemoryKind&) = delete;
  MemoryKind& operator=(const MemoryKind&) = delete;

  // As in the standard's memory allocation kinds, for example "cuda:device".
  virtual std::string_view name() const noexcept = 0;
  virtual bool owns(const void* address) const noexcept = 0;

  virtual void copy_to_host(void* host, const void* from, std::size_t size) const noexcept = 0;
  virtual void copy_from_host(void* to, const void* host, std::size_t size) const noexcept = 0;
  virtual void copy_within(void* to, const void* from, std::size_t size) const noexcept = 0;

  // Sets inout[i] = in[i] op inout[i] in two arrays of this kind. If the kind lacks the operation or the
  // type, it changes nothing and returns false, and the caller reduces copies on the host.
  [[nodiscard]] virtual bool reduce(ReduceOp op, Scalar type, const void* in, void* inout,
                                    std::size_t count) const noexcept = 0;

 protected:
  ~MemoryKind() = default;
};

// The kind must last as long as the process. Register it before any of its memory is passed to MPI.
void register_kind(const MemoryKind& kind);

// Asks each registered kind, and returns null if none owns the address.
const MemoryKind* kind_of(const void* address);

// Every address above this is host memory. It is the end of the first page, which is never mapped, until a
// kind is registered, and the highest address from then on.
inline constinit std::atomic<std::intptr_t> only_host_above{4095};

// The test of the fast paths, which is one comparison and asks no kind. If it fails, `kind_of` decides. It
// also fails for the small and the negative numbers that stand for something other than an address.
inline bool known_to_be_host(const void* address) {
  return reinterpret_cast<std::intptr_t>(address) > only_host_above.load(std::memory_order_relaxed);
}

}  // namespace vb::memory
