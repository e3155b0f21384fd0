// Checks the C arguments of a short one-sided operation on a named type, and offers it to rma/quick.hpp.
#pragma once

#include "api/checks.hpp"
#include "rma/quick.hpp"
#include "rma/window.hpp"

namespace vb::api::quick {

// Null if the handle or the rank is invalid, or if the window has not used that rank yet.
[[gnu::always_inline]] inline rma::Target* known_target(MPI_Win handle, int rank) {
  const auto* window = find<rma::Window>(reinterpret_cast<std::uintptr_t>(handle));
  return window != nullptr && window->has_rank(rank) ? window->targets.find(rank) : nullptr;
}

template <class Int>
[[gnu::always_inline]] inline bool put(const void* origin, Int count, MPI_Datatype datatype, int rank,
                                       Count displacement, Int target_count, MPI_Datatype target_datatype,
                                       MPI_Win window) {
  const std::size_t size = plain_bytes(count, datatype);
  if (count != target_count || datatype != target_datatype || !is_memory(origin)) return false;
  rma::Target* target = known_target(window, rank);
  return target != nullptr && rma::quick::put(*target, displacement, origin, size);
}

template <class Int>
[[gnu::always_inline]] inline bool get(void* origin, Int count, MPI_Datatype datatype, int rank,
                                       Count displacement, Int target_count, MPI_Datatype target_datatype,
                                       MPI_Win window) {
  const std::size_t size = plain_bytes(count, datatype);
  if (count != target_count || datatype != target_datatype || !is_memory(origin)) return false;
  rma::Target* target = known_target(window, rank);
  return target != nullptr && rma::quick::get(*target, displacement, origin, size);
}

[[gnu::always_inline]] inline bool fetch_and_op(const void* origin, void* result, MPI_Datatype datatype,
                                                int rank, Count displacement, MPI_Op op, MPI_Win window) {
  if (op != MPI_SUM) return false;
  rma::Target* target = known_target(window, rank);
  if (target == nullptr || !is_memory(origin) || !is_memory(result)) return false;
  return rma::quick::fetch_add(*target, displacement, dtype::plain(datatype).integer_size, origin, result);
}

[[gnu::always_inline]] inline bool compare_and_swap(const void* origin, const void* compare, void* result,
                                                    MPI_Datatype datatype, int rank, Count displacement,
                                                    MPI_Win window) {
  if (!is_memory(compare)) return false;
  rma::Target* target = known_target(window, rank);
  if (target == nullptr || !is_memory(origin) || !is_memory(result)) return false;
  return rma::quick::compare_swap(*target, displacement, dtype::plain(datatype).integer_size, compare, origin,
                                  result);
}

}  // namespace vb::api::quick
