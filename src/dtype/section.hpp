// A Fortran array section with gaps, as the buffer of a call.
//
// The standard has the call act as if on a contiguous copy of the section. No copy is made: the binding
// passes a token where the C function takes an address, and the check of that argument turns the token, the
// count and the datatype into a Buffer.
#pragma once

#include <ISO_Fortran_binding.h>

#include <cstdint>
#include <memory>

#include "dtype/buffer.hpp"

namespace vb::dtype {

// Lives on the binding's stack, for one call.
class Section {
 public:
  explicit Section(const CFI_cdesc_t& descriptor) : descriptor_(descriptor) {}

  // A negative number that no process can have as an address.
  void* token() { return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(this) | mark); }
  // Null for an ordinary address.
  static Section* behind(const void* address) {
    const auto number = reinterpret_cast<std::uintptr_t>(address);
    return number >> 56 == mark >> 56 ? reinterpret_cast<Section*>(number - mark) : nullptr;
  }

  // `in_copy` describes bytes of the imagined contiguous copy, with addresses that count from its start. This
  // returns where they really are, and throws if any lies outside the section. The result's type lasts as
  // long as this object, or as a Ref to it.
  Buffer locate(const Buffer& in_copy, const char* name);

 private:
  static constexpr std::uintptr_t mark = std::uintptr_t{0x8f} << 56;
  struct Types;

  const CFI_cdesc_t& descriptor_;
  std::shared_ptr<Types> types_;
};

}  // namespace vb::dtype
