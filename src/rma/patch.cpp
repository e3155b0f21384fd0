#include "rma/patch.hpp"

#include "dtype/kernels.hpp"

namespace vb::rma {
namespace {

template <class T>
[[gnu::always_inline]] inline void add_at(const std::byte* operand, std::byte* value) {
  T left, right;
  std::memcpy(&left, operand, sizeof(T));
  std::memcpy(&right, value, sizeof(T));
  right = left + right;
  std::memcpy(value, &right, sizeof(T));
}

template <class T>
[[gnu::always_inline]] inline void add_rows(Rows operands, Rows values, std::size_t row_size,
                                            std::size_t rows) {
  using Vector [[gnu::vector_size(32)]] = T;
  if (row_size == sizeof(T)) {
    for (std::size_t row = 0; row < rows; ++row)
      add_at<T>(operands.from_row(row).start, values.from_row(row).start);
    return;
  }
  for (; rows != 0; --rows) {
    const std::byte* const from = std::exchange(operands, operands.from_row(1)).start;
    std::byte* const to = std::exchange(values, values.from_row(1)).start;
    std::size_t at = 0;
    for (; at + 2 * sizeof(Vector) <= row_size; at += 2 * sizeof(Vector)) {
      // The hardware's prefetcher cannot foresee the jump to the next row.
      __builtin_prefetch(Buffer::offset(operands.start, static_cast<Count>(at)));
      __builtin_prefetch(Buffer::offset(values.start, static_cast<Count>(at)));
      add_at<Vector>(from + at, to + at);
      add_at<Vector>(from + at + sizeof(Vector), to + at + sizeof(Vector));
    }
    for (; at < row_size; at += sizeof(T)) add_at<T>(from + at, to + at);
  }
}

#if defined(__x86_64__)
template <class T>
[[gnu::target("avx2")]] void add_rows_with_avx2(Rows operands, Rows values, std::size_t row_size,
                                                std::size_t rows) {
  add_rows<T>(operands, values, row_size, rows);
}
#endif

template <class T>
void add_patch(Rows operands, Rows values, std::size_t row_size, std::size_t rows) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return add_rows_with_avx2<T>(operands, values, row_size, rows);
#endif
  add_rows<T>(operands, values, row_size, rows);
}

// Complex numbers are added part by part. Unsigned integers give the bits of signed ones, and may wrap.
Patch::Adder adder_for(const dtype::Datatype& type) {
  using dtype::Element;
  const Count width = type.element == Element::complex ? type.size / 2 : type.size;
  if (width != 4 && width != 8) return nullptr;
  if (type.element == Element::real || type.element == Element::complex)
    return width == 4 ? &add_patch<float> : &add_patch<double>;
  if (!is_integer(type)) return nullptr;
  return width == 4 ? &add_patch<std::uint32_t> : &add_patch<std::uint64_t>;
}

// The length of the buffer's rows, or 0 if it is not a patch. The buffer is not contiguous.
std::size_t row_size_of(const Buffer& data) {
  const dtype::Layout& layout = data.type->layout;
  if (layout.node == nullptr) return layout.size;
  const bool is_one_item = data.first + data.size <= static_cast<std::size_t>(layout.size);
  return is_one_item && layout.node->strided() && layout.node->item.node == nullptr ? layout.node->item.size
                                                                                    : 0;
}

std::optional<Rows> rows_of(const Buffer& data, std::size_t row_size) {
  if (data.contiguous()) return Rows{data.base, static_cast<Count>(row_size)};
  if (row_size_of(data) != row_size || data.first % row_size != 0) return std::nullopt;
  const dtype::Datatype& type = *data.type;
  const Count pitch = type.layout.node != nullptr ? type.layout.node->stride : type.extent;
  return Rows{Buffer::offset(data.base, type.origin), pitch}.from_row(data.first / row_size);
}

}  // namespace

std::optional<Patch> Patch::of(const AccOp& acc_op, const Buffer& operands, const Buffer& values) {
  if (acc_op.reads_only() || (operands.contiguous() && values.contiguous())) return std::nullopt;
  const std::size_t row_size = row_size_of(values.contiguous() ? operands : values);
  if (row_size == 0 || values.size % row_size != 0) return std::nullopt;
  const Adder adder = acc_op.operation == Operation::sum ? adder_for(*acc_op.type) : nullptr;
  const bool calls_kernel = adder == nullptr && acc_op.operation != Operation::replace;
  if (calls_kernel && row_size < least_kernel_run) return std::nullopt;
  const std::optional<Rows> from = rows_of(operands, row_size), to = rows_of(values, row_size);
  if (!from || !to) return std::nullopt;
  return Patch(acc_op, adder, *from, *to, row_size);
}

void Patch::combine(std::size_t from, std::size_t size) const {
  const Rows operands = operands_.from_row(from / row_size_), values = values_.from_row(from / row_size_);
  const std::size_t rows = size / row_size_;
  if (adder_ != nullptr) return adder_(operands, values, row_size_, rows);
  if (acc_op_.operation == Operation::replace) {
    return dtype::copy_strided(address_of(values.start), values.pitch, address_of(operands.start),
                               operands.pitch, static_cast<Count>(row_size_), static_cast<Count>(rows));
  }
  const coll::Kernel kernel = acc_op_.kernel();
  const std::size_t count = row_size_ / acc_op_.width();
  for (std::size_t row = 0; row < rows; ++row)
    kernel(operands.from_row(row).start, values.from_row(row).start, count);
}

}  // namespace vb::rma
