// What is particular to the C binding of MPICH's ABI, which Intel MPI and MVAPICH share.
#pragma once

#include <climits>

#include "base/object.hpp"
#include "compat/native.hpp"

namespace vb::compat {

#include "families.inc"

constexpr const char *command = "verbena-mpich", *other_command = "verbena-openmpi";
constexpr std::array other_libraries{"libmpi.so.40"};

using TheirHandle = int;

// For a handle that is not predefined, the program sees Verbena's handle with the top bit set, as in MPICH's
// own.
template <class H, class Predefined>
struct Handles {
  using Ours = H;
  using Theirs = TheirHandle;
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
  using Theirs = Count;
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
using CodeWithText = Code;

// Fortran's value of a predefined keyval is one more than C's.
struct Keys : Key {
  static Count ours(Count value) {
    const bool predefined = Key::ours(value - 1) >= MPI_TAG_UB && Key::ours(value - 1) <= MPI_WIN_MODEL;
    return Key::ours(predefined ? value - 1 : value);
  }
};

struct Status {
  std::uint32_t bytes_low, cancelled : 1, bytes_high : 31;
  int source, tag, error;
};

}  // namespace vb::compat
