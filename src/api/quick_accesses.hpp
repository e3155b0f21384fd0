// Short one-sided operations on a named type, to a target that is open and needs no handler.
#pragma once

#include "api/checks.hpp"
#include "rma/nic.hpp"
#include "rma/window.hpp"

namespace vb::api::quick {

using rma::Target;

[[gnu::always_inline]] inline Target* known_target(MPI_Win handle, int rank) {
  const auto* window = find<rma::Window>(reinterpret_cast<std::uintptr_t>(handle));
  return window != nullptr && window->has_rank(rank) ? window->targets.find(rank) : nullptr;
}

// Whether the target is open, and `size` bytes at `displacement` lie in its window.
[[gnu::always_inline]] inline bool reaches(const Target& target, Count displacement, std::size_t size) {
  return static_cast<std::uint64_t>(displacement) < target.open_units() &&
         displacement * target.unit + size <= static_cast<std::uint64_t>(target.size);
}

[[gnu::always_inline]] inline netmod::Remote place_in(const Target& target, Count displacement) {
  return {target.memory.address + displacement * target.unit, target.memory.key};
}

// Calls `by_nic` or `by_cpu` if the arguments of a put or get allow it.
template <class Int>
[[gnu::always_inline]] inline bool transfer(const void* origin, Int count, MPI_Datatype datatype, int rank,
                                            Count displacement, Int target_count,
                                            MPI_Datatype target_datatype, MPI_Win window, auto by_nic,
                                            auto by_cpu) {
  const std::size_t size = plain_bytes(count, datatype);
  if (count != target_count || datatype != target_datatype || !is_memory(origin)) return false;
  Target* target = known_target(window, rank);
  if (target == nullptr || !reaches(*target, displacement, size)) return false;
  const netmod::Remote place = place_in(*target, displacement);
  if (size - 1 < target->unguarded_copy && !threaded()) [[likely]]
    return by_nic(*target, size, place);
  if (size - 1 >= INT32_MAX || target->transfers != &rma::mapped_path) return false;
  by_cpu(target->mapped(rma::memory_at(place.address)), size);
  return true;
}

template <class Int>
[[gnu::always_inline]] inline bool put(const void* origin, Int count, MPI_Datatype datatype, int rank,
                                       Count displacement, Int target_count, MPI_Datatype target_datatype,
                                       MPI_Win window) {
  return transfer(
      origin, count, datatype, rank, displacement, target_count, target_datatype, window,
      [=](Target & target, std::size_t size, netmod::Remote place) __attribute__((always_inline)) {
        const Bytes data{static_cast<const std::byte*>(origin), size};
        return target.note(rma::Nic::wrote(target, target.rdma->put_copy(data, place)));
      },
      [=](std::byte * place, std::size_t size)
          __attribute__((always_inline)) { copy_bytes(place, origin, size); });
}

template <class Int>
[[gnu::always_inline]] inline bool get(void* origin, Int count, MPI_Datatype datatype, int rank,
                                       Count displacement, Int target_count, MPI_Datatype target_datatype,
                                       MPI_Win window) {
  return transfer(
      origin, count, datatype, rank, displacement, target_count, target_datatype, window,
      [=](Target & target, std::size_t size, netmod::Remote place) __attribute__((always_inline)) {
        const std::span data{static_cast<std::byte*>(origin), size};
        return target.note(rma::Nic::asked(target, target.rdma->get_copy(data, place, target)));
      },
      [=](std::byte * place, std::size_t size)
          __attribute__((always_inline)) { copy_bytes(origin, place, size); });
}

// The same for an atomic operation on one integer.
[[gnu::always_inline]] inline bool atomic(const void* origin, void* result, MPI_Datatype datatype, int rank,
                                          Count displacement, MPI_Win window, auto by_nic,
                                          const rma::AccOp& acc_op) {
  Target* target = known_target(window, rank);
  if (target == nullptr || !is_memory(origin) || !is_memory(result)) return false;
  const unsigned size = dtype::plain(datatype).integer_size;
  if (size == 8 && static_cast<std::uint64_t>(displacement) < target->open_nic_words() && !threaded())
      [[likely]] {
    const netmod::Remote word = place_in(*target, displacement);
    const bool needs_fence =
        target->atomics != Target::Atomics::none && target->all.ordered.load(std::memory_order_relaxed);
    if (needs_fence || word.address % 8 != 0) return false;
    const netmod::Post post = rma::Nic::asked(*target, by_nic(*target, word));
    if (post == netmod::Post::posted) target->atomics = Target::Atomics::any;
    return target->note(post);
  }
  if (!target->direct || !reaches(*target, displacement, size) || target->by_lock()) return false;
  std::byte* const element = target->mapped(rma::memory_at(place_in(*target, displacement).address));
  return rma::fetch_at_once(acc_op, size, element, origin, result);
}

[[gnu::always_inline]] inline bool fetch_and_op(const void* origin, void* result, MPI_Datatype datatype,
                                                int rank, Count displacement, MPI_Op op, MPI_Win window) {
  return op == MPI_SUM &&
         atomic(origin, result, datatype, rank, displacement, window,
                [=](Target & target, netmod::Remote word) __attribute__((always_inline)) {
                  return target.rdma->fetch_add(word, load<std::uint64_t>(origin), result, target);
                },
                {.operation = rma::Operation::sum});
}

[[gnu::always_inline]] inline bool compare_and_swap(const void* origin, const void* compare, void* result,
                                                    MPI_Datatype datatype, int rank, Count displacement,
                                                    MPI_Win window) {
  return is_memory(compare) &&
         atomic(origin, result, datatype, rank, displacement, window,
                [=](Target & target, netmod::Remote word) __attribute__((always_inline)) {
                  return target.rdma->compare_swap(word, load<std::uint64_t>(compare),
                                                   load<std::uint64_t>(origin), result, target);
                },
                {.operation = rma::Operation::replace, .expected = static_cast<const std::byte*>(compare)});
}

}  // namespace vb::api::quick
