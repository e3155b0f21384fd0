// From a user's description of target data to checked places in the window, and the operations on them.
#pragma once

#include "rma/window.hpp"

namespace vb::rma {

// The target's side of an operation. The rank is valid, and the type committed.
struct TargetDesc {
  int rank;
  Count displacement, count;
  const dtype::Datatype& type;
};

// The operations. Each issues the bytes of its data from `from` on that `place` holds.
struct Put {
  Buffer data;
  [[gnu::always_inline]] void operator()(Target& target, std::size_t from, const TargetBuffer& place,
                                         Completion& completion) const {
    if (target.transfers == &mapped_path && data.contiguous() && place.data.contiguous()) {
      return copy_bytes(target.mapped(place.data.base), data.base + from, place.data.size);
    }
    target.transfers->put(target, data.slice(from, place.data.size), place, completion);
  }
};

struct Get {
  Buffer data;
  [[gnu::always_inline]] void operator()(Target& target, std::size_t from, const TargetBuffer& place,
                                         Completion& completion) const {
    if (target.transfers == &mapped_path && data.contiguous() && place.data.contiguous()) {
      return copy_bytes(data.base + from, target.mapped(place.data.base), place.data.size);
    }
    target.transfers->get(target, data.slice(from, place.data.size), place, completion);
  }
};

struct Accumulate {
  Update update;
  [[gnu::always_inline]] void operator()(Target& target, std::size_t from, const TargetBuffer& place,
                                         Completion& completion) const {
    const std::size_t size = place.data.size;
    const bool whole = size == std::max(update.operands.size, update.old.size);
    if (!whole || (update.operands.size != size && !update.acc_op.reads_only())) [[unlikely]]
      return issue_part(target, from, place, completion);
    target.accumulates->accumulate(target, update, place, completion);
  }
  void issue_part(Target& target, std::size_t from, const TargetBuffer& place, Completion& completion) const;
};

// An accumulate that fetches one element. In shared memory the usual ones are a single instruction.
struct FetchElement {
  AccOp acc_op;
  const void* operand;
  void* old;
  [[gnu::always_inline]] void operator()(Target& target, std::size_t /*from*/, const TargetBuffer& place,
                                         Completion& completion) const {
    if (target.direct && acc_op.on_integers() && acc_op.is_one_instruction() && !target.by_lock()) {
      if (fetch_at_once(acc_op, acc_op.width(), target.mapped(place.data.base), operand, old)) return;
    }
    const Update update{acc_op, acc_op.reads_only() ? Buffer{} : Buffer::of(operand, 1, *acc_op.type),
                        Buffer::of(old, 1, *acc_op.type)};
    target.accumulates->accumulate(target, update, TargetBuffer(place), completion);
  }
};

// Where the first item starts, and the bytes from the lowest touched to the highest: all from the window's
// base.
struct Span {
  Count start, low, high;
};

// False if it does not fit 64 bits.
[[gnu::always_inline]] inline bool measure(const TargetDesc& side, Count unit, Span& span) {
  Count last = 0;  // The last item's offset from the first, which is negative if the extent is.
  return !(__builtin_mul_overflow(side.displacement, unit, &span.start) ||
           __builtin_mul_overflow(side.count - 1, side.type.extent, &last) ||
           __builtin_add_overflow(span.start, side.type.true_lb, &span.low) ||
           __builtin_add_overflow(span.low, side.type.true_extent, &span.high) ||
           (last < 0 ? __builtin_add_overflow(span.low, last, &span.low)
                     : __builtin_add_overflow(span.high, last, &span.high)));
}

[[noreturn]] void reject_range(const Target& target, const TargetDesc& side);

using Issue = std::function<void(std::size_t from, const TargetBuffer& place)>;
// Calls `issue` for each part of the data that lies in one attached region, once all of it is known to.
void access_attached(Window& window, const TargetDesc& side, std::size_t size, std::size_t unit,
                     const Issue& issue);

// Issues `operation` on the first `size` bytes of `side`, which are whole `unit`s, counting it in
// `completion` if there is one. If it throws, nothing has been issued.
template <class Action>
[[gnu::always_inline]] inline void access(Window& window, const TargetDesc& side, std::size_t size,
                                          std::size_t unit, const Action& operation,
                                          Completion* completion = nullptr) {
  Target& target = window.targets[side.rank];
  if (completion == nullptr) completion = &target;
  if (size == 0) [[unlikely]]
    return window.epochs.admit(target);
  if (window.dynamic()) [[unlikely]] {
    return access_attached(window, TargetDesc(side), size, unit,
                           [&target, operation, completion](std::size_t from, const TargetBuffer& place) {
                             operation(target, from, place, *completion);
                           });
  }
  Span span{};
  if (!measure(side, target.unit, span) || span.low < 0 || span.high > target.size) [[unlikely]]
    reject_range(target, TargetDesc(side));
  window.epochs.admit(target);
  Buffer data =
      Buffer::of(Buffer::offset(memory_at(target.memory.address), span.start), side.count, side.type);
  data.size = size;
  operation(target, 0, {data, target.memory.key}, *completion);
}

// The same, with a request that finishes when the operation is complete at the origin.
template <class Action>
pt2pt::Request& request_access(Window& window, const TargetDesc& side, std::size_t size, std::size_t unit,
                               const Action& operation) {
  window.epochs.keep_progress();
  Target& target = window.targets[side.rank];
  if (target.direct) {
    access(window, side, size, unit, operation);
    order_mapped_accesses();
    return pt2pt::finished_request();
  }
  window.epochs.admit(target);  // Other threads' flushes wait for the part, so it must not wait for a lock.
  auto request = std::make_unique<pt2pt::Request>(&target.channel);
  request->owner = &window;
  SubCompletion part(target, target);
  access(window, side, size, unit, operation, &part.state());
  order_mapped_accesses();  // A target whose atomics take the adapter may still be mapped.
  return *(part.state().request = request.release());
}

}  // namespace vb::rma
