// Accumulates on 2-D patches, which are most of what Global Arrays and codes like it do. Their rows are
// short, so they are combined in one loop, with no list of runs and no packing.
#pragma once

#include <optional>

#include "rma/update.hpp"

namespace vb::rma {

// Rows of one length, each of which begins `pitch` bytes after the one before.
struct Rows {
  Rows from_row(std::size_t row) const {
    return {Buffer::offset(start, static_cast<Count>(row) * pitch), pitch};
  }

  std::byte* start;
  Count pitch;
};

class Patch {
 public:
  // Nothing unless each buffer is contiguous or consists of whole rows, of the same length in both, and
  // unless that pays. The buffers are in host memory, and their elements have no padding.
  static std::optional<Patch> of(const AccOp& acc_op, const Buffer& operands, const Buffer& values);

  std::size_t row_size() const { return row_size_; }
  // Does what AccOp::combine does, for `size` bytes from byte `from` on. Both are multiples of `row_size`.
  void combine(std::size_t from, std::size_t size) const;

  using Adder = void (*)(Rows operands, Rows values, std::size_t row_size, std::size_t rows);

 private:
  Patch(const AccOp& acc_op, Adder adder, Rows operands, Rows values, std::size_t row_size)
      : acc_op_(acc_op), adder_(adder), operands_(operands), values_(values), row_size_(row_size) {}

  AccOp acc_op_;
  Adder adder_;  // Set for the usual sums, which need no call for each row.
  Rows operands_, values_;
  std::size_t row_size_;
};

}  // namespace vb::rma
