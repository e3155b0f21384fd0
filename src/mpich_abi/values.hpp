// Converts numbers and handles between MPICH's ABI ("theirs") and the standard's ("ours"). A family is a set
// of constants that may be passed as the same argument, such as ranks or error classes. Each is a struct with
// the functions `ours` and `theirs`, mostly generated from constants.txt.
#pragma once

#include <climits>
#include <cstdint>
#include <type_traits>

#include "base/object.hpp"
#include "mpi_types.h"

namespace vb::mpich {

#include "entries/mpich_families.inc"

// For a handle that is not predefined, the program sees Verbena's handle with the top bit set, as in MPICH's
// own.
template <class H, class Predefined>
struct Handles {
  using Ours = H;
  static bool is_dynamic(Count value) {
    return (value & (Object::slot_count - 1)) >= Object::first_private_slot;
  }
  static Count ours(Count value) {
    return value < 0 && is_dynamic(value) ? value & INT_MAX : Predefined::ours(value);
  }
  static Count theirs(Count value) { return is_dynamic(value) ? value | INT_MIN : Predefined::theirs(value); }
};

struct Files : File {
  using Ours = MPI_File;
};

// Codes that carry a message are the same in both. Users' codes must follow each ABI's MPI_ERR_LASTCODE.
struct Code {
  static Count swap_users(Count value) {
    constexpr Count our_last = MPI_ERR_LASTCODE, their_last = 0x3fffffff, room = 1 << 24;
    if (value >= our_last && value < our_last + room) return value - our_last + their_last;
    return value >= their_last && value < their_last + room ? value - their_last + our_last : value;
  }
  static Count ours(Count value) { return value == 0 ? 0 : swap_users(ErrorClass::ours(value)); }
  static Count theirs(Count value) { return value == 0 ? 0 : swap_users(ErrorClass::theirs(value)); }
};

// In MPICH, Fortran's value of a predefined keyval is one more than C's.
struct Keys : Key {
  static Count ours(Count value) {
    const bool predefined = Key::ours(value - 1) >= MPI_TAG_UB && Key::ours(value - 1) <= MPI_WIN_MODEL;
    return Key::ours(predefined ? value - 1 : value);
  }
};

template <class Family>
struct TypeOf {
  using Type = std::conditional_t<std::is_same_v<Family, Displacement>, MPI_Offset, int>;
};
template <class Family>
requires requires { typename Family::Ours; }
struct TypeOf<Family> {
  using Type = typename Family::Ours;
};
template <>
struct TypeOf<Safety> {
  using Type = MPI_T_cb_safety;
};
template <>
struct TypeOf<Ordering> {
  using Type = MPI_T_source_order;
};
template <class Family>
using Ours = typename TypeOf<Family>::Type;
template <class Family>
using Theirs = std::conditional_t<std::is_same_v<Family, Files>, Count, int>;

// The casts are C's because they serve numbers, enumerations and pointers.
template <class Family>
[[gnu::always_inline]] inline Ours<Family> ours(Count value) {
  return (Ours<Family>)Family::ours(value);
}
template <class Family>
[[gnu::always_inline]] inline Theirs<Family> theirs(Ours<Family> value) {
  return static_cast<Theirs<Family>>(Family::theirs((Count)value));
}

inline void* address(const void* given) { return (void*)Address::ours(reinterpret_cast<Count>(given)); }

}  // namespace vb::mpich
