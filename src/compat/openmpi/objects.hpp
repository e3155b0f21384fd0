// Open MPI's C handles are pointers, and a predefined one points to a variable that the library exports. Any
// other handle here is Verbena's number with all higher bits set, which is no address in a process.
#pragma once

#include <array>
#include <climits>

#include "base/object.hpp"

namespace vb::compat {

// A program has its own copies of the variables that it names, so their addresses are known only once it is
// loaded. They are found by hashing and never read, because an argument that a call ignores may be garbage.
class PredefinedObjects {
 public:
  PredefinedObjects();  // symbols.cpp has the list.

  // An unknown pointer gives 0, which no valid handle is.
  Count ours(Count value) const { return value < 0 ? value & INT_MAX : slots_[slot_of(value)].handle; }
  Count theirs(Count value) const {
    const bool predefined = static_cast<std::size_t>(value) < addresses_.size() && addresses_[value] != 0;
    return predefined ? addresses_[value] : value | INT_MIN;
  }

 private:
  struct Slot {
    Count address, handle;
  };
  static constexpr int slot_bits = 10;

  std::size_t slot_of(Count address) const {
    std::size_t slot = static_cast<std::uint64_t>(address) * 0x9e3779b97f4a7c15U >> (64 - slot_bits);
    while (slots_[slot].address != address && slots_[slot].address != 0) slot = (slot + 1) % slots_.size();
    return slot;
  }

  std::array<Slot, 1 << slot_bits> slots_{};
  std::array<Count, 0x300> addresses_{};  // By the standard ABI's handle.
};

[[gnu::visibility("hidden")]] inline const PredefinedObjects predefined_objects;

}  // namespace vb::compat
