// What an accumulate does to each element, and how a CPU that can reach the memory does it atomically.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "coll/kernels.hpp"
#include "dtype/buffer.hpp"
#include "rma/control.hpp"

namespace vb::rma {

using coll::Operation;
using dtype::Buffer;
using Runs = std::span<const iovec>;  // A run is a contiguous range of bytes.

// Gets and puts on mapped memory are plain loads and stores, which a weakly ordered CPU may perform after
// later ones, or before earlier ones. Whatever completes them, or lets them begin, calls this. x86-64
// reorders only a store with a later load, which only a flush or an unlock has to forbid.
[[gnu::always_inline]] inline void order_mapped_accesses() {
#if defined(__x86_64__)
  std::atomic_signal_fence(std::memory_order_acq_rel);
#else
  __sync_synchronize();
#endif
}

// Shorter runs cost less to pack than to call a kernel for.
inline constexpr std::size_t least_kernel_run = 64;

// The operation of an accumulate, and the type of its elements.
struct AccOp {
  const dtype::Datatype* type;  // Predefined.
  Operation operation;
  const std::byte* expected = nullptr;  // Makes it a compare-and-swap, of one element.

  std::size_t width() const { return static_cast<std::size_t>(type->size); }
  bool on_integers() const { return is_integer(*type); }
  bool reads_only() const { return operation == Operation::no_op; }
  bool is_one_instruction() const {
    return operation == Operation::sum || operation == Operation::replace || reads_only();
  }
  coll::Kernel kernel() const { return coll::find_kernels(operation, *type).in_place; }
  // Whether an element with this value is to be updated. Only a compare-and-swap can refuse.
  bool accepts(const void* value) const {
    return expected == nullptr || std::memcmp(value, expected, width()) == 0;
  }
  // values = operands op values, for `size` bytes of packed elements.
  void combine(const std::byte* operands, std::byte* values, std::size_t size) const;
  // The same for two buffers in host memory. The elements must have no padding.
  void combine(const Buffer& operands, const Buffer& values) const;
  // Whether aligned elements take CPU atomics, unless the window's integers go under a lock.
  bool fits_atomics() const { return on_integers() && (width() == 4 || width() == 8); }
};

// The origin's side of an accumulate.
struct Update {
  Update slice(std::size_t from, std::size_t size) const {
    return {acc_op, operands.size != 0 ? operands.slice(from, size) : Buffer{},
            old.size != 0 ? old.slice(from, size) : Buffer{}};
  }

  AccOp acc_op;
  Buffer operands;  // Buffer{} for MPI_NO_OP.
  Buffer old;       // Buffer{} if nothing is fetched.
};

// Returns part of `data` in packed form: in place if it is contiguous, else in `scratch`. Null if it is
// empty.
inline const std::byte* packed(const Buffer& data, std::size_t from, std::size_t size,
                               std::vector<std::byte>& scratch) {
  if (data.size == 0) return nullptr;
  if (data.contiguous()) return data.base + from;
  scratch.resize(size);
  data.pack(from, size, scratch.data());
  return scratch.data();
}

// Pointer arithmetic that leaves a null pointer null.
template <class Byte>
Byte* advanced(Byte* bytes, std::size_t by) {
  return bytes != nullptr ? bytes + by : nullptr;
}

// Applies an operation that is one atomic instruction, and returns the old value.
template <class T>
[[gnu::always_inline]] inline T update_at_once(const AccOp& acc_op, T& element, const std::byte* operand) {
  const std::atomic_ref<T> cell(element);
  if (acc_op.expected != nullptr) {
    T seen = load<T>(acc_op.expected);
    cell.compare_exchange_strong(seen, load<T>(operand));
    return seen;
  }
  if (acc_op.operation == Operation::sum) return cell.fetch_add(load<T>(operand));
  return acc_op.reads_only() ? cell.load() : cell.exchange(load<T>(operand));
}

// The same on an integer of `width` bytes. False, with nothing done, if no instruction fits it.
[[gnu::always_inline]] inline bool fetch_at_once(const AccOp& acc_op, std::size_t width, std::byte* element,
                                                 const void* operand, void* old) {
  const auto as = [&]<class T>(T seen) __attribute__((always_inline)) {
    if (width != sizeof seen || reinterpret_cast<std::uintptr_t>(element) % sizeof seen != 0) return false;
    seen = update_at_once(acc_op, *reinterpret_cast<T*>(element), static_cast<const std::byte*>(operand));
    std::memcpy(old, &seen, sizeof seen);
    return true;
  };
  return as(std::uint64_t{}) || as(std::uint32_t{});
}

// Accumulates into memory that this process can address. `runs` hold whole elements. `operands` and `old` are
// packed, and either may be null. Aligned integers of 32 or 64 bits take CPU atomics unless `by_lock`;
// everything else takes the lock in `control`.
void update_memory(Control& control, bool by_lock, const AccOp& acc_op, Runs runs, const std::byte* operands,
                   std::byte* old);

// These two copy between runs and packed bytes.
void gather(Runs runs, std::byte* out);
void scatter(const std::byte* in, Runs runs);

inline constexpr std::size_t max_runs = 128;

// Calls `visit(from, size, runs)` for successive pieces of `place`, each of whole `unit`s, at most
// `most_bytes` long and in at most `most_runs` runs.
template <class Visit>
void for_each_piece(const Buffer& place, std::size_t most_bytes, std::size_t unit, Visit visit,
                    std::size_t most_runs = max_runs) {
  std::array<iovec, max_runs> runs;
  for (std::size_t from = 0, size = 0; from < place.size; from += size) {
    size = place.size - from <= most_bytes ? place.size - from : most_bytes - most_bytes % unit;
    std::size_t count = 1;
    if (place.contiguous()) {
      runs[0] = {place.base + from, size};
    } else {
      count = place.slice(from, size).iov(0, {runs.data(), most_runs});
      size = 0;
      for (const iovec& run : Runs(runs.data(), count)) size += run.iov_len;
      // The list may end at the padding inside a pair such as MPI_SHORT_INT. That element goes in the next
      // piece.
      const std::size_t excess = size % unit;
      size -= excess;
      if ((runs[count - 1].iov_len -= excess) == 0) --count;
    }
    visit(from, size, Runs(runs.data(), count));
  }
}

}  // namespace vb::rma
