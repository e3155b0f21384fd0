// Converts numbers and handles between a foreign ABI ("theirs") and the standard's ("ours"). A family is a
// set of constants that may be passed as the same argument, such as ranks or error classes. Each is a struct
// with the functions `ours` and `theirs`. Most are generated from the layer's constants.txt, and its abi.hpp
// has the others.
#pragma once

#include <type_traits>

#include "abi.hpp"

namespace vb::compat {

template <class Family>
struct TypesOf {
  using Ours = int;
  using Theirs = int;
};
template <class Family>
requires requires { typename Family::Ours; }
struct TypesOf<Family> : Family {};
template <class OurType, class TheirType = OurType>
struct TypePair {
  using Ours = OurType;
  using Theirs = TheirType;
};
template <>
struct TypesOf<Displacement> : TypePair<MPI_Offset> {};
template <>
struct TypesOf<Address> : TypePair<void*> {};
template <>
struct TypesOf<Weights> : TypePair<int*> {};
template <>
struct TypesOf<PvarHandle> : TypePair<MPI_T_pvar_handle> {};
template <>
struct TypesOf<Safety> : TypePair<MPI_T_cb_safety, int> {};
template <>
struct TypesOf<Ordering> : TypePair<MPI_T_source_order, int> {};
template <class Family>
using Ours = typename TypesOf<Family>::Ours;
template <class Family>
using Theirs = typename TypesOf<Family>::Theirs;

// The casts are C's because they serve numbers, enumerations and pointers.
template <class Family>
[[gnu::always_inline]] inline Ours<Family> ours(auto value) {
  return (Ours<Family>)Family::ours((Count)value);
}
template <class Family>
[[gnu::always_inline]] inline Theirs<Family> theirs(Ours<Family> value) {
  return (Theirs<Family>)Family::theirs((Count)value);
}

}  // namespace vb::compat
