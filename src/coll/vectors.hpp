// Reductions in the widest useful vector instructions that this processor has.
#pragma once

#include "coll/kernels.hpp"

namespace vb::coll {

// Combines as many whole vectors as `count` items hold, and returns how many items that was.
// It exists for the cases that `has_vector_form` admits.
template <Operation operation, class T>
std::size_t combine_vectors(const void* left, const void* right, void* out, std::size_t count);

template <Operation operation, class T>
inline constexpr bool has_vector_form = [] {
  constexpr bool real = std::is_same_v<T, float> || std::is_same_v<T, double>;
  constexpr bool integer = std::is_integral_v<T> && sizeof(T) <= 8;
  if (operation == Operation::prod) return real || (integer && (sizeof(T) == 2 || sizeof(T) == 4));
  if (operation <= Operation::max) return real || integer;
  return operation <= Operation::bxor && integer;
}();

}  // namespace vb::coll
