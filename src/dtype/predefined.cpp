// The predefined datatypes. None is ever destroyed.
#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "dtype/datatype.hpp"
#include "mpi-ext.h"
#include "mpi1/mpi.h"

namespace vb::dtype {
namespace {

static_assert(sizeof(long) == 8 && sizeof(long double) == 16 && sizeof(wchar_t) == 4 && sizeof(bool) == 1);

struct UnnamedTypes {
  std::mutex mutex;
  std::map<std::pair<const Datatype*, const Datatype*>, Datatype*> pairs;
  std::map<std::pair<int, std::vector<int>>, Datatype*> fortran_kinds;
};
UnnamedTypes& unnamed_types = *new UnnamedTypes;

bool is_integer(Element element) {
  return element == Element::signed_integer || element == Element::unsigned_integer ||
         element == Element::fortran_integer;
}

Datatype& create(const Typemap& map, Element element, MPI_Datatype handle = nullptr) {
  auto& type = *new Datatype(map, handle_number(handle));
  type.become_predefined();
  type.committed = true;
  type.element = element;
  if (map.size > 0) type.basic = &type;
  if (handle != nullptr && map.contiguous) {
    const auto size = static_cast<std::uint8_t>(map.size);
    plain_types.at(handle_number(handle) - first_named_handle) = {
        size, is_integer(element) ? size : std::uint8_t{0}};
  }
  return type;
}

Datatype& create_pair(const Datatype& value, const Datatype& index, MPI_Datatype handle = nullptr) {
  Concatenation both;
  both.add(value, 0);
  both.add(index, static_cast<Count>(round_up(value.size, index.alignment)));
  Datatype& type = create(both.finish(), Element::pair, handle);
  type.pair_value = &value;
  type.pair_index = &index;
  unnamed_types.pairs[{&value, &index}] = &type;
  return type;
}

void define(MPI_Datatype handle, const char* name, Element element, Count size, Count external_size = 0) {
  const bool complex = element == Element::complex || element == Element::long_double_complex;
  const Typemap map{.size = size,
                    .extent = size,
                    .true_extent = size,
                    .alignment = complex ? size / 2 : size,
                    .elements = 1,
                    .external_size = external_size != 0 ? external_size : size,
                    .layout = Layout::run(size)};
  create(map, element, handle).name = name;
}

void define_pair(MPI_Datatype handle, const char* name, MPI_Datatype value, MPI_Datatype index) {
  create_pair(predefined(value), predefined(index), handle).name = name;
}

#define NAMED(name) MPI_##name, "MPI_" #name
[[maybe_unused]] const bool defined = [] {
  using enum Element;
  define(NAMED(PACKED), none, 1);
  define(NAMED(WCHAR), none, 4, 2);
  define(NAMED(CHARACTER), none, 1);
  define(NAMED(BYTE), byte, 1);
  define(NAMED(CHAR), signed_integer, 1);
  define(NAMED(SIGNED_CHAR), signed_integer, 1);
  define(NAMED(SHORT), signed_integer, 2);
  define(NAMED(INT), signed_integer, 4);
  define(NAMED(LONG), signed_integer, 8, 4);
  define(NAMED(LONG_LONG_INT), signed_integer, 8);
  define(NAMED(INT8_T), signed_integer, 1);
  define(NAMED(INT16_T), signed_integer, 2);
  define(NAMED(INT32_T), signed_integer, 4);
  define(NAMED(INT64_T), signed_integer, 8);
  define(NAMED(UNSIGNED_CHAR), unsigned_integer, 1);
  define(NAMED(UNSIGNED_SHORT), unsigned_integer, 2);
  define(NAMED(UNSIGNED), unsigned_integer, 4);
  define(NAMED(UNSIGNED_LONG), unsigned_integer, 8, 4);
  define(NAMED(UNSIGNED_LONG_LONG), unsigned_integer, 8);
  define(NAMED(UINT8_T), unsigned_integer, 1);
  define(NAMED(UINT16_T), unsigned_integer, 2);
  define(NAMED(UINT32_T), unsigned_integer, 4);
  define(NAMED(UINT64_T), unsigned_integer, 8);
  define(NAMED(AINT), fortran_integer, 8);
  define(NAMED(COUNT), fortran_integer, 8);
  define(NAMED(OFFSET), fortran_integer, 8);
  define(NAMED(INTEGER), fortran_integer, 4);
  define(NAMED(INTEGER1), fortran_integer, 1);
  define(NAMED(INTEGER2), fortran_integer, 2);
  define(NAMED(INTEGER4), fortran_integer, 4);
  define(NAMED(INTEGER8), fortran_integer, 8);
  define(NAMED(INTEGER16), fortran_integer, 16);
  define(NAMED(C_BOOL), logical, 1);
  define(NAMED(CXX_BOOL), logical, 1);
  define(NAMED(LOGICAL), logical, 4);
  define(NAMED(LOGICAL1), logical, 1);
  define(NAMED(LOGICAL2), logical, 2);
  define(NAMED(LOGICAL4), logical, 4);
  define(NAMED(LOGICAL8), logical, 8);
  define(NAMED(LOGICAL16), logical, 16);
  define(NAMED(FLOAT), real, 4);
  define(NAMED(DOUBLE), real, 8);
  define(NAMED(REAL), real, 4);
  define(NAMED(DOUBLE_PRECISION), real, 8);
  define(NAMED(REAL2), real, 2);
  define(NAMED(REAL4), real, 4);
  define(NAMED(REAL8), real, 8);
  define(NAMED(REAL16), real, 16);
  define(MPIX_C_FLOAT16, "MPIX_C_FLOAT16", real, 2);
  define(MPIX_BFLOAT16, "MPIX_BFLOAT16", bfloat16, 2);
  define(NAMED(LONG_DOUBLE), long_double, 16);
  define(NAMED(C_COMPLEX), complex, 8);
  define(NAMED(CXX_FLOAT_COMPLEX), complex, 8);
  define(NAMED(C_DOUBLE_COMPLEX), complex, 16);
  define(NAMED(CXX_DOUBLE_COMPLEX), complex, 16);
  define(NAMED(COMPLEX), complex, 8);
  define(NAMED(DOUBLE_COMPLEX), complex, 16);
  define(NAMED(COMPLEX4), complex, 4);
  define(NAMED(COMPLEX8), complex, 8);
  define(NAMED(COMPLEX16), complex, 16);
  define(NAMED(COMPLEX32), complex, 32);
  define(NAMED(C_LONG_DOUBLE_COMPLEX), long_double_complex, 32);
  define(NAMED(CXX_LONG_DOUBLE_COMPLEX), long_double_complex, 32);
  define_pair(NAMED(FLOAT_INT), MPI_FLOAT, MPI_INT);
  define_pair(NAMED(DOUBLE_INT), MPI_DOUBLE, MPI_INT);
  define_pair(NAMED(LONG_INT), MPI_LONG, MPI_INT);
  define_pair(NAMED(2INT), MPI_INT, MPI_INT);
  define_pair(NAMED(SHORT_INT), MPI_SHORT, MPI_INT);
  define_pair(NAMED(LONG_DOUBLE_INT), MPI_LONG_DOUBLE, MPI_INT);
  define_pair(NAMED(2REAL), MPI_REAL, MPI_REAL);
  define_pair(NAMED(2DOUBLE_PRECISION), MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION);
  define_pair(NAMED(2INTEGER), MPI_INTEGER, MPI_INTEGER);
  create({.lb_marked = true}, none, MPI_LB).name = "MPI_LB";
  create({.ub_marked = true}, none, MPI_UB).name = "MPI_UB";
  return true;
}();

}  // namespace

Datatype* value_index_pair(Datatype& value, Datatype& index) {
  const std::lock_guard lock(unnamed_types.mutex);
  if (const auto known = unnamed_types.pairs.find({&value, &index}); known != unnamed_types.pairs.end())
    return known->second;
  const bool ordered = is_integer(value.element) || value.element == Element::real ||
                       value.element == Element::bfloat16 || value.element == Element::long_double;
  if (!ordered || !is_integer(index.element)) return nullptr;
  Datatype& type = create_pair(value, index);
  type.contents = std::make_shared<Contents>(
      Contents{.combiner = MPI_COMBINER_VALUE_INDEX, .members = {{&value, 1}, {&index, 1}}});
  return &type;
}

// The named types' handles differ in their low byte only, which is 0 for MPI_DATATYPE_NULL.
std::uint16_t portable_code(const Datatype& basic) {
  const auto low_byte = [](const Datatype& type) {
    return const_cast<Datatype*>(type.basic)->handle() & 0xffU;
  };
  return basic.contents ? low_byte(*basic.pair_index) << 8U | low_byte(*basic.pair_value) : low_byte(basic);
}

const Datatype& from_portable_code(std::uint16_t code) {
  const auto named = [](Handle low_byte) {
    return find<Datatype>(handle_number(MPI_DATATYPE_NULL) | low_byte);
  };
  return code > 0xffU ? *value_index_pair(*named(code & 0xffU), *named(code >> 8U)) : *named(code);
}

Datatype& fortran_kind(const Contents& contents, const Datatype& equivalent) {
  const std::lock_guard lock(unnamed_types.mutex);
  Datatype*& type = unnamed_types.fortran_kinds[{contents.combiner, contents.integers}];
  if (type == nullptr) {
    type = &create(equivalent, equivalent.element);
    type->basic = &equivalent;
    type->contents = std::make_shared<Contents>(contents);
  }
  return *type;
}

}  // namespace vb::dtype
