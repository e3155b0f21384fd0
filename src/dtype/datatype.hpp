// A datatype: its bounds, how it was made, and where its bytes lie.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/object.hpp"
#include "dtype/typemap.hpp"

namespace vb::dtype {

// What a predefined type's items are, for reductions. Together with the size it names a C++ type.
enum class Element : std::uint8_t {
  none,  // Not predefined, or fit for no operation (MPI_PACKED, MPI_WCHAR, MPI_CHARACTER).
  byte,
  signed_integer,  // C's, MPI_CHAR among them.
  unsigned_integer,
  fortran_integer,  // Also MPI_AINT, MPI_COUNT and MPI_OFFSET. Signed.
  logical,
  real,      // IEEE binary16, 32, 64 or 128.
  bfloat16,  // The upper half of a binary32.
  long_double,
  complex,  // Two reals.
  long_double_complex,
  pair,  // A value and an index, laid out as a C struct.
};

// The constructor and the arguments that made a datatype.
struct Contents {
  struct Member {
    Ref<Datatype> type;
    Count count;  // How many items of it come next in the type signature.
  };
  int combiner;
  std::vector<int> integers;
  std::vector<Count> addresses, large_counts;
  std::vector<Member> members;
  int depth = 1;  // How deeply the constructors are nested, this one included.
};

class Datatype : public Annotated, public Typemap {
 public:
  static constexpr Kind object_kind = Kind::datatype;
  // Reaching a byte of the stream takes a step for each level, so this bounds the cost of a seek.
  static constexpr int max_depth = 2048;

  explicit Datatype(Typemap map, Handle predefined = 0)
      : Annotated(object_kind, predefined), Typemap(std::move(map)) {}
  using Object::become_predefined;

  bool committed = false;
  Element element = Element::none;
  const Datatype* pair_value = nullptr;  // The two parts of an Element::pair. The index ends at true_extent.
  const Datatype* pair_index = nullptr;
  std::shared_ptr<const Contents> contents;  // Null for a named type.
};

// The object behind one of mpi.h's datatypes. They all exist once the library is loaded.
inline Datatype& predefined(const void* handle) { return *find<Datatype>(handle_number(handle)); }

// The sizes of the named types by handle, so that the fast paths need not look up the object. Both are 0 for
// any other handle.
struct PlainSizes {
  std::uint8_t size;          // 0 if the type has holes.
  std::uint8_t integer_size;  // 0 unless it is an integer that MPI_SUM is defined on.
};
inline constexpr std::uintptr_t first_named_handle = 0x200;
inline constinit std::array<PlainSizes, 256> plain_types{};
inline PlainSizes plain(const void* handle) {
  const std::uintptr_t index = reinterpret_cast<std::uintptr_t>(handle) - first_named_handle;
  return index < plain_types.size() ? plain_types[index] : PlainSizes{};
}

// These return predefined types that may have no name. The same arguments give the same object.
Datatype* value_index_pair(Datatype& value, Datatype& index);  // Null if the two cannot form a pair.
Datatype& fortran_kind(const Contents& contents, const Datatype& equivalent);

// A new object with the same type map and contents, but no attributes or name. A predefined type is returned
// itself. The standard wants such a copy wherever a call hands back a type that the user may free.
Ref<Datatype> equivalent(Datatype& type);

// A number that means the same `basic` type in every process. The handle of an unnamed pair does not.
std::uint16_t portable_code(const Datatype& basic);
const Datatype& from_portable_code(std::uint16_t code);

// Bytes and logicals count as integers.
inline bool is_integer(const Datatype& type) {
  return type.element >= Element::byte && type.element <= Element::logical;
}

}  // namespace vb::dtype
