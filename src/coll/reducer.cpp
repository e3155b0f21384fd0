#include "coll/reducer.hpp"

#include <sys/uio.h>

#include <cstdlib>
#include <optional>

#include "base/assert.hpp"
#include "base/error.hpp"
#include "coll/tree.hpp"
#include "memory/kind.hpp"
#include "mpi_types.h"

namespace vb::coll {
namespace {

[[noreturn, gnu::cold]] void reject(const Op& op, const dtype::Datatype& type) {
  if (op.operation == Operation::replace || op.operation == Operation::no_op)
    throw_mpi_error(MPI_ERR_OP, "{} is only for one-sided accumulates; choose another operation", op.name);
  if (type.basic == nullptr) {
    throw_mpi_error(MPI_ERR_OP,
                    "{} cannot combine a datatype made of several predefined ones; use MPI_Op_create",
                    op.name);
  }
  throw_mpi_error(MPI_ERR_OP, "{} is not defined on {}; choose a datatype that fits it, or use MPI_Op_create",
                  op.name, type.basic->name.empty() ? "this datatype" : type.basic->name);
}

// Scratch space for items in the datatype's own layout, gaps included, as a user's function expects them.
class UnpackedItems {
 public:
  UnpackedItems(const dtype::Datatype& type, Count count)
      : low_((std::min({type.true_lb, type.lb, type.lb + type.extent}) +
              std::min<Count>(0, (count - 1) * type.extent)) &
             -Count{alignof(std::max_align_t)}),
        scratch_(static_cast<std::size_t>(
            std::max({type.true_lb + type.true_extent, type.lb, type.lb + type.extent}) +
            std::max<Count>(0, (count - 1) * type.extent) - low_)) {}
  std::byte* origin() const { return Buffer::offset(scratch_.data, -low_); }

 private:
  Count low_;
  Scratch scratch_;
};

// Reduces one piece of every operand, in the order of the tree.
struct TreeReduction {
  // Returns where the subtree's result is: `into`, or a lone operand. `spare` has two pieces for each level.
  const std::byte* of(int leaf, int leaves, std::byte* into, std::byte* spare) const {
    if (leaves > 1) {
      const std::byte* left = of(leaf, leaves / 2, spare, spare + 2 * size);
      const std::byte* right = of(leaf + leaves / 2, leaves / 2, spare + size, spare + 2 * size);
      reducer.combine(left, right, into, size);
      return into;
    }
    const std::byte* const* first = operands + tree.first_rank(leaf);
    if (leaf >= tree.pairs) return first[0] + offset;
    reducer.combine(first[0] + offset, first[1] + offset, into, size);
    return into;
  }

  const Reducer& reducer;
  const Tree& tree;
  const std::byte* const* operands;
  std::size_t offset, size;
};

// These two translate into the terms of src/memory. They return nothing for what only the host reduces.
std::optional<memory::ReduceOp> as_reduce_op(Operation operation) {
  switch (operation) {
    case Operation::sum:
      return memory::ReduceOp::sum;
    case Operation::prod:
      return memory::ReduceOp::prod;
    case Operation::min:
      return memory::ReduceOp::min;
    case Operation::max:
      return memory::ReduceOp::max;
    case Operation::land:
      return memory::ReduceOp::land;
    case Operation::lor:
      return memory::ReduceOp::lor;
    case Operation::lxor:
      return memory::ReduceOp::lxor;
    case Operation::band:
      return memory::ReduceOp::band;
    case Operation::bor:
      return memory::ReduceOp::bor;
    case Operation::bxor:
      return memory::ReduceOp::bxor;
    default:
      return std::nullopt;
  }
}

std::optional<memory::Scalar> as_scalar(const dtype::Datatype& basic) {
  using dtype::Element;
  using Format = memory::Scalar::Format;
  const auto size = static_cast<std::size_t>(basic.size);
  switch (basic.element) {
    case Element::signed_integer:
    case Element::fortran_integer:
      return memory::Scalar{Format::signed_integer, size};
    case Element::byte:
    case Element::unsigned_integer:
      return memory::Scalar{Format::unsigned_integer, size};
    case Element::real:
      return memory::Scalar{Format::ieee_float, size};
    case Element::bfloat16:
      return memory::Scalar{Format::bfloat16, size};
    default:
      return std::nullopt;
  }
}

// The buffer's address if its bytes are one run, and otherwise null.
void* single_run(const Buffer& buffer) {
  iovec run{};
  buffer.iov(0, {&run, 1});
  return run.iov_len == buffer.size ? run.iov_base : nullptr;
}

}  // namespace

Reducer::Reducer(const Op& op, const dtype::Datatype& type)
    : op_(&op), type_(&type), unit_(static_cast<std::size_t>(std::max<Count>(type.size, 1))) {
  if (op.operation == Operation::user) return;
  if (op.operation < Operation::replace && type.basic != nullptr)
    combiner_ = find_kernels(op.operation, *type.basic).combine;
  if (combiner_ == nullptr) reject(op, type);
  unit_ = static_cast<std::size_t>(type.basic->extent);
  if (type.basic->size != type.basic->extent) padded_ = type.basic;
}

// Returns false, with nothing changed, unless both are arrays in one kind of memory that can reduce them.
bool Reducer::reduce_in_kind(const Buffer& in, const Buffer& inout) const {
  if (in.kind == nullptr || in.kind != inout.kind || calls_user()) return false;
  const auto op = as_reduce_op(op_->operation);
  const auto scalar = as_scalar(*type_->basic);
  const void* from = single_run(in);
  void* to = single_run(inout);
  return op && scalar && from != nullptr && to != nullptr &&
         in.kind->reduce(*op, *scalar, from, to, in.size / scalar->size);
}

void Reducer::reduce_local(const Buffer& in, const Buffer& inout) const {
  VB_ASSERT(in.size == inout.size);
  if (in_working_form(in) && in_working_form(inout)) return combine(in.base, inout.base, inout.base, in.size);
  if (reduce_in_kind(in, inout)) return;
  const Scratch left(working_size(in.size)), right(left.size);
  dtype::copy(in, stream(left.data, in.size));
  dtype::copy(inout, stream(right.data, in.size));
  combine(left.data, right.data, right.data, left.size);
  dtype::copy(stream(right.data, in.size), inout);
}

void Reducer::call_user(const void* in, void* inout, Count count) const {
  VB_ASSERT(calls_user());
  const UserFunction& function = op_->function;
  const Handle type = const_cast<dtype::Datatype&>(*type_).handle();
  for (Count done = 0, step = 0; done < count; done += step) {
    step = std::min(function.most, count - done);
    const Count offset = done * type_->extent;
    function.call(function.address, Buffer::offset(in, offset), Buffer::offset(inout, offset), step, type);
  }
}

void Reducer::combine_by_user(const std::byte* left, const std::byte* right, std::byte* out,
                              std::size_t size) const {
  const auto count = static_cast<Count>(size / unit_);
  if (count == 0) return;
  const bool packed = type_->contiguous && type_->true_lb == 0;
  if (packed && out != left) {
    if (out != right) copy_bytes(out, right, size);
    return call_user(left, out, count);
  }
  constexpr Count piece_bytes = 64 << 10;
  const Count most =
      std::clamp<Count>(piece_bytes / std::max(std::abs(type_->extent), type_->size), 1, count);
  const UnpackedItems in(*type_, packed ? 1 : most), inout(*type_, most);
  for (Count done = 0; done < count; done += most) {
    const Count items = std::min(most, count - done);
    const std::size_t at = static_cast<std::size_t>(done) * unit_;
    const Buffer result = Buffer::of(inout.origin(), items, *type_);
    if (!packed) Buffer::of(in.origin(), items, *type_).unpack(0, result.size, left + at);
    result.unpack(0, result.size, right + at);
    call_user(packed ? left + at : in.origin(), inout.origin(), items);
    result.pack(0, result.size, out + at);
  }
}

void Reducer::combine_tree(std::span<const std::byte* const> operands, std::byte* out,
                           std::size_t size) const {
  const Tree tree(static_cast<int>(operands.size()));
  // Partial results stay in the first-level cache.
  const std::size_t piece = std::min(size, std::max<std::size_t>(4096 / unit_, 1) * unit_);
  const Scratch spare(2 * piece *
                      static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(tree.leaves))));
  for (std::size_t at = 0; at < size; at += piece) {
    const TreeReduction reduction{*this, tree, operands.data(), at, std::min(piece, size - at)};
    const std::byte* result = reduction.of(0, tree.leaves, out + at, spare.data);
    if (result != out + at) copy_bytes(out + at, result, reduction.size);
  }
}

}  // namespace vb::coll
