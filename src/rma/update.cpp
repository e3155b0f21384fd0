#include "rma/update.hpp"

#include <bit>

namespace vb::rma {
namespace {

// Applies `kernel` to the `count` elements in `word` by compare-and-swap, and returns the old word.
template <class T>
T update_by_swapping(coll::Kernel kernel, T& word, const std::byte* operands, std::size_t count) {
  const std::atomic_ref<T> cell(word);
  for (T seen = cell.load();;) {
    T wanted = seen;
    kernel(operands, &wanted, count);
    if (wanted == seen || cell.compare_exchange_weak(seen, wanted)) return seen;
  }
}

// False, with nothing done, if the run is not aligned.
template <class T>
bool update_integers(const AccOp& acc_op, const iovec& run, const std::byte* operands, std::byte* old) {
  if (address_of(run.iov_base) % sizeof(T) != 0) return false;
  // An atomic instruction costs the same at any width, so narrow elements go a word at a time.
  using Word = std::uint64_t;
  const bool by_words = sizeof(T) < sizeof(Word) && run.iov_len >= sizeof(Word);
  const bool combines = by_words ? acc_op.operation != Operation::replace && !acc_op.reads_only()
                                 : !acc_op.is_one_instruction();
  const coll::Kernel kernel = combines ? acc_op.kernel() : nullptr;
  std::size_t at = 0;
  const auto update = [&]<class Cell>(Cell* cell) {
    const Cell seen = kernel == nullptr
                          ? update_at_once(acc_op, *cell, advanced(operands, at))
                          : update_by_swapping(kernel, *cell, operands + at, sizeof(Cell) / acc_op.width());
    if (old != nullptr) std::memcpy(old + at, &seen, sizeof(Cell));
    at += sizeof(Cell);
  };
  while (at < run.iov_len) {
    void* place = static_cast<std::byte*>(run.iov_base) + at;
    const bool whole = by_words && address_of(place) % sizeof(Word) == 0 && run.iov_len - at >= sizeof(Word);
    whole ? update(static_cast<Word*>(place)) : update(static_cast<T*>(place));
  }
  return true;
}

[[gnu::noinline]] void update_with_lock(Control& control, const AccOp& acc_op, Runs runs,
                                        const std::byte* operands, std::byte* old) {
  const std::lock_guard guard(control.accumulate_lock);
  // Programs often let the result overwrite the value that they compare with, so the comparison comes first.
  const bool writes = !acc_op.reads_only() && acc_op.accepts(runs[0].iov_base);
  if (old != nullptr) gather(runs, old);
  if (!writes) return;
  if (acc_op.type->contiguous) {
    for (const iovec& run : runs) {
      acc_op.combine(operands, static_cast<std::byte*>(run.iov_base), run.iov_len);
      operands += run.iov_len;
    }
    return;
  }
  // The runs of pairs with padding need not end where elements do.
  std::size_t size = 0;
  for (const iovec& run : runs) size += run.iov_len;
  std::vector<std::byte> values(size);
  gather(runs, values.data());
  acc_op.combine(operands, values.data(), size);
  scatter(values.data(), runs);
}

// Hands out the runs of a buffer in order, whole or in parts.
class RunReader {
 public:
  explicit RunReader(const Buffer& data) : data_(data) {}
  // What is left of the current run. The buffer must not be at its end.
  const iovec& run() {
    if (next_ == end_) {
      next_ = runs_.data();
      end_ = next_ + data_.iov(position_, runs_);
    }
    return *next_;
  }
  void take(std::size_t size) {
    position_ += size;
    next_->iov_base = static_cast<std::byte*>(next_->iov_base) + size;
    if ((next_->iov_len -= size) == 0) ++next_;
  }

 private:
  const Buffer& data_;
  std::size_t position_ = 0;
  std::array<iovec, 64> runs_;
  iovec *next_ = nullptr, *end_ = nullptr;
};

}  // namespace

void AccOp::combine(const std::byte* operands, std::byte* values, std::size_t size) const {
  if (operation == Operation::replace) return copy_bytes(values, operands, size);
  if (type->contiguous) return kernel()(operands, values, size / width());
  // Kernels take pairs with their padding.
  const std::size_t count = size / width();
  std::vector<std::byte> padded(2 * count * static_cast<std::size_t>(type->extent));
  std::byte* const second = padded.data() + padded.size() / 2;
  Buffer::of(padded.data(), static_cast<Count>(count), *type).unpack(0, size, operands);
  const Buffer results = Buffer::of(second, static_cast<Count>(count), *type);
  results.unpack(0, size, values);
  kernel()(padded.data(), second, count);
  results.pack(0, size, values);
}

void AccOp::combine(const Buffer& operands, const Buffer& values) const {
  if (operation == Operation::replace) return dtype::copy(operands, values);
  VB_ASSERT(type->contiguous && std::has_single_bit(width()));
  const coll::Kernel apply = kernel();
  const int shift = std::countr_zero(width());
  if (std::min(operands.mean_run(), values.mean_run()) >= least_kernel_run) {
    RunReader from(operands), to(values);
    for (std::size_t left = values.size, size = 0; left != 0; left -= size) {
      size = std::min(from.run().iov_len, to.run().iov_len);
      apply(from.run().iov_base, to.run().iov_base, size >> shift);
      from.take(size);
      to.take(size);
    }
    return;
  }
  alignas(cache_line) std::array<std::byte, 4096> given, staged;
  for (std::size_t at = 0; at < values.size; at += staged.size()) {
    const std::size_t size = std::min(staged.size(), values.size - at);
    if (!operands.contiguous()) operands.pack(at, size, given.data());
    if (!values.contiguous()) values.pack(at, size, staged.data());
    apply(operands.contiguous() ? operands.base + at : given.data(),
          values.contiguous() ? values.base + at : staged.data(), size >> shift);
    if (!values.contiguous()) values.unpack(at, size, staged.data());
  }
}

void update_memory(Control& control, bool by_lock, const AccOp& acc_op, Runs runs, const std::byte* operands,
                   std::byte* old) {
  if (by_lock || !acc_op.fits_atomics()) return update_with_lock(control, acc_op, runs, operands, old);
  const auto update = acc_op.width() == 8 ? update_integers<std::uint64_t> : update_integers<std::uint32_t>;
  for (const iovec& run : runs) {
    if (!update(acc_op, run, operands, old)) update_with_lock(control, acc_op, {&run, 1}, operands, old);
    operands = advanced(operands, run.iov_len);
    old = advanced(old, run.iov_len);
  }
}

void gather(Runs runs, std::byte* out) {
  for (const iovec& run : runs) {
    copy_bytes(out, run.iov_base, run.iov_len);
    out += run.iov_len;
  }
}

void scatter(const std::byte* in, Runs runs) {
  for (const iovec& run : runs) {
    copy_bytes(run.iov_base, in, run.iov_len);
    in += run.iov_len;
  }
}

}  // namespace vb::rma
