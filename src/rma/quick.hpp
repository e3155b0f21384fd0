// The quick path: short, contiguous operations on a target that is open and needs no handler. Each function
// either issues the whole operation and returns true, or does nothing. The caller then takes the general path
// of access.hpp, which waits where that is needed and reports every error.
#pragma once

#include <cstdint>
#include <span>

#include "rma/mapped.hpp"
#include "rma/target.hpp"

namespace vb::rma::quick {

// It finds the lock through the target, so that the quick path has one pointer less to keep.
struct Unlock {
  const Target& target;
  [[gnu::always_inline]] ~Unlock() { target.channel.lock.unlock(); }
};

// Whether the target is open, and `size` bytes at `displacement` lie in its window.
[[gnu::always_inline]] inline bool may_access(const Target& target, Count displacement, std::size_t size) {
  return static_cast<std::uint64_t>(displacement) < target.epoch.open_displacements() &&
         displacement * target.bounds.unit + size <= static_cast<std::uint64_t>(target.bounds.size);
}

[[gnu::always_inline]] inline netmod::Remote remote_at(const Target& target, Count displacement) {
  return {target.bounds.memory.address + displacement * target.bounds.unit, target.bounds.memory.key};
}

// Calls `by_nic(remote)` or `by_cpu(place)` for a put or a get. A `size` of 0, or of 2 GiB or more, is left
// to the general path, so callers may use such sizes to stand for arguments that they have not checked.
[[gnu::always_inline]] inline bool transfer(Target& target, Count displacement, std::size_t size, auto by_nic,
                                            auto by_cpu) {
  if (!may_access(target, displacement, size)) return false;
  const netmod::Remote remote = remote_at(target, displacement);
  if (size - 1 < target.route.max_quick_copy()) [[likely]] {
    if (!target.channel.lock.try_lock()) return false;
    const Unlock unlock{target};
    return target.record_post(by_nic(remote));
  }
  if (size - 1 >= INT32_MAX || !target.route.maps_transfers()) return false;
  by_cpu(Buffer::raw(memory_at(remote.address), size));
  return true;
}

[[gnu::always_inline]] inline bool put(Target& target, Count displacement, const void* origin,
                                       std::size_t size) {
  return transfer(
      target, displacement, size,
      [&](netmod::Remote to) __attribute__((always_inline)) {
        const Bytes data{static_cast<const std::byte*>(origin), size};
        return target.ordering().record_write(target.route.rdma().put_copy(data, to));
      },
      [&](Buffer to)
          __attribute__((always_inline)) { mapped_put(target.route, Buffer::raw(origin, size), to); });
}

[[gnu::always_inline]] inline bool get(Target& target, Count displacement, void* origin, std::size_t size) {
  return transfer(
      target, displacement, size,
      [&](netmod::Remote from) __attribute__((always_inline)) {
        const std::span data{static_cast<std::byte*>(origin), size};
        return target.ordering().record_read(target.route.rdma().get_copy(data, from, target.completion()));
      },
      [&](Buffer from)
          __attribute__((always_inline)) { mapped_get(target.route, Buffer::raw(origin, size), from); });
}

// Fetches and updates one integer of `size` bytes, by `by_nic(word)` or by the CPU's atomic for `acc_op`.
// With any size but 4 or 8 it does nothing.
[[gnu::always_inline]] inline bool atomic(Target& target, Count displacement, unsigned size,
                                          const AccOp& acc_op, const void* operand, void* old, auto by_nic) {
  if (size == 8 && static_cast<std::uint64_t>(displacement) < target.epoch.open_atomic_displacements())
      [[likely]] {
    if (!target.channel.lock.try_lock()) return false;
    const Unlock unlock{target};
    const netmod::Remote word = remote_at(target, displacement);
    Ordering& ordering = target.ordering();
    if (ordering.accumulate_needs_fence(Atomics::any) || word.address % 8 != 0) return false;
    return target.record_post(ordering.record_atomic(by_nic(word), Atomics::any, false));
  }
  if (!target.route.direct() || !may_access(target, displacement, size) || target.by_lock()) return false;
  std::byte* const element = target.route.mapped(memory_at(remote_at(target, displacement).address));
  return fetch_at_once(acc_op, size, element, operand, old);
}

[[gnu::always_inline]] inline bool fetch_add(Target& target, Count displacement, unsigned size,
                                             const void* operand, void* old) {
  return atomic(
      target, displacement, size, {.operation = Operation::sum}, operand,
      old, [&](netmod::Remote word) __attribute__((always_inline)) {
        return target.route.rdma().fetch_add(word, load<std::uint64_t>(operand), old, target.completion());
      });
}

[[gnu::always_inline]] inline bool compare_swap(Target& target, Count displacement, unsigned size,
                                                const void* expected, const void* desired, void* old) {
  return atomic(
      target, displacement, size,
      {.operation = Operation::replace, .expected = static_cast<const std::byte*>(expected)}, desired,
      old, [&](netmod::Remote word) __attribute__((always_inline)) {
        return target.route.rdma().compare_swap(word, load<std::uint64_t>(expected),
                                                load<std::uint64_t>(desired), old, target.completion());
      });
}

}  // namespace vb::rma::quick
