// A datatype: its bounds, how it was made, and where its bytes lie.
#pragma once

#include <cstdint>

#include "base/object.hpp"

namespace vb::dtype {

// What a predefined type's items are, for reductions. Together with the size it names a C++ type.
enum class Element : std::uint8_t {
  none,  // Not predefined, or fit for no operation (MPI_PACKED, MPI_WCHAR, MPI_CHARACTER).
  byte,
  signed_integer,  // C's, MPI_CHAR among them.
  unsigned_integer,
  fortran_integer,  // Also MPI_AINT, MPI_COUNT and MPI_OFFSET: signed, and unfit for logical operations.
  logical,
  real,  // IEEE binary16, 32, 64 or 128.
  long_double,
  complex,  // Two reals.
  long_double_complex,
  pair,  // A value and an index, laid out as a C struct.
};

class Datatype : public Annotated {
 public:
  static constexpr Kind object_kind = Kind::datatype;
  explicit Datatype(Handle predefined = 0) : Annotated(object_kind, predefined) {}

  Count size = 0;
  Count lb = 0, extent = 0;
  Count true_lb = 0, true_extent = 0;
  bool committed = false;
  bool dense = false;       // One item is a single run of bytes, in order, at true_lb.
  bool contiguous = false;  // So is any number of items.

  Element element = Element::none;
  const Datatype* pair_value = nullptr;  // The two parts of an Element::pair.
  const Datatype* pair_index = nullptr;
  // The one predefined type that this is made of (itself, if predefined), or null if there are several.
  const Datatype* basic = nullptr;
};

// The object behind one of mpi.h's datatypes. They all exist once the library is loaded.
inline Datatype& predefined(const void* handle) { return *find<Datatype>(handle_number(handle)); }

}  // namespace vb::dtype
