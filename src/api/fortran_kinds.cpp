#include "api/fortran_kinds.hpp"

#include "api/fortran.hpp"
#include "base/error.hpp"
#include "dtype/datatype.hpp"

// mpifort defines these in a program that it links with a flag that changes the sizes of such variables.
extern "C" [[gnu::weak, gnu::visibility("default")]] const char MPIX_F_promoted_integers,
    MPIX_F_promoted_reals;

namespace vb::api {
namespace {

using dtype::Datatype;
using dtype::Element;

// Added to the handle of a named type. generator/fortran_header.py has the same number.
constexpr std::uintptr_t mark = 0x800;

// The named Fortran type that `type` is made of, if it is one of numbers or logicals.
const Datatype* fortran_element(const Datatype* type) {
  if (type == nullptr || type->basic == nullptr) return nullptr;
  const Datatype* basic = type->basic->element == Element::pair ? type->basic->pair_value : type->basic;
  const Handle handle = const_cast<Datatype*>(basic)->handle();
  const auto between = [&](MPI_Datatype first, MPI_Datatype last) {
    return handle >= handle_number(first) && handle <= handle_number(last);
  };
  return between(MPI_LOGICAL, MPI_DOUBLE_COMPLEX) || between(MPI_LOGICAL1, MPI_COMPLEX32) ? basic : nullptr;
}

bool is_floating(const Datatype& basic) {
  return basic.element == Element::real || basic.element == Element::complex;
}

// Logicals count as integers.
Element element_of(CFI_type_t type) {
#ifdef CFI_type_mask  // gfortran
  const int category = type & CFI_type_mask;
  if (category == CFI_type_Real) return Element::real;
  if (category == CFI_type_Complex) return Element::complex;
  if (category == CFI_type_Integer || category == CFI_type_Logical) return Element::signed_integer;
#else  // flang
  if (type >= CFI_type_half_float && type <= CFI_type_float128) return Element::real;
  if (type >= CFI_type_half_float_Complex && type <= CFI_type_float128_Complex) return Element::complex;
  if (type >= CFI_type_signed_char && type <= CFI_type_ptrdiff_t) return Element::signed_integer;
#endif
  return Element::none;
}

// The result is negative for an assumed-size array.
Count bytes_of(const CFI_cdesc_t& buffer) {
  auto bytes = static_cast<Count>(buffer.elem_len);
  for (int i = 0; i < buffer.rank; ++i) bytes *= buffer.dim[i].extent;
  return bytes;
}

bool is_arithmetic(MPI_Op op) {
  return handle_number(op) >= handle_number(MPI_SUM) && handle_number(op) <= handle_number(MPI_MAXLOC);
}

// Correct programs sometimes send their numbers as twice as many of half the size, so different sizes alone
// are not an error.
bool is_other_kind(const CFI_cdesc_t& buffer, Count count, const Datatype& type, const Datatype& basic,
                   MPI_Op op) {
  if (buffer.version != CFI_VERSION) return false;  // Another compiler has other codes for the types.
  const Element element = element_of(buffer.type);
  const bool floating = element == Element::real || element == Element::complex;
  const bool integer = element == Element::signed_integer;
  const Count width = static_cast<Count>(buffer.elem_len) / (element == Element::complex ? 2 : 1);
  const Count bytes = bytes_of(buffer);
  // No flag makes a number of one or two bytes, and such arrays serve as raw memory.
  if (!(is_floating(basic) ? floating : integer) || width == basic.alignment || width < 4) return false;
  if (count == 0 || bytes == 0 || c_address(buffer.base_addr) != buffer.base_addr) return false;
  if (floating && is_arithmetic(op)) return true;
  Count described = -1;
  if (count < 0 || __builtin_mul_overflow(count, type.size, &described)) described = -1;
  if (described == bytes && !is_arithmetic(op)) return false;
  if ((floating ? &MPIX_F_promoted_reals : &MPIX_F_promoted_integers) != nullptr) return true;
  // The compiler's flags are unknown here. The mistake then shows in that the call describes exactly one
  // number for each number in the array. A single integer is let through, since its low half is a valid value
  // too.
  const Count numbers = bytes / width;
  return described == numbers * basic.alignment && numbers > (floating ? 0 : 1);
}

}  // namespace

void reject_other_kind(const void* handle, const char* name) {
  const std::uintptr_t named = reinterpret_cast<std::uintptr_t>(handle) - mark;
  const Datatype* basic = fortran_element(named < mark ? find<Datatype>(named) : nullptr);
  if (basic == nullptr) return;
  const char* flags = "-fdefault-integer-8 or -finteger-4-integer-8";
  if (is_floating(*basic)) {
    flags = basic->alignment == 4 ? "-freal-4-real-8, -freal-4-real-10, -freal-4-real-16"
                                  : "-freal-8-real-4, -freal-8-real-10, -freal-8-real-16";
  }
  throw_mpi_error(
      MPI_ERR_TYPE,
      "{} is made of {}, whose numbers have {} bytes, but the program's have another size, as under {}{}; "
      "pass a datatype that names their size, such as {}, or compile without the flag",
      name, basic->name, basic->alignment, flags,
      is_floating(*basic) ? ", -fdefault-real-8, -fdefault-real-10 or -fdefault-real-16" : "",
      is_floating(*basic) ? "MPI_REAL4 or MPI_REAL8" : "MPI_INTEGER8");
}

}  // namespace vb::api

MPI_Datatype MPIX_F_check_kind(const CFI_cdesc_t* buffer, MPI_Count count, MPI_Datatype datatype, MPI_Op op) {
  using namespace vb;
  if (dtype::plain(datatype).size == buffer->elem_len) [[likely]]
    return datatype;
  const auto* type = find<dtype::Datatype>(handle_number(datatype));
  const dtype::Datatype* basic = api::fortran_element(type);
  if (basic == nullptr || !api::is_other_kind(*buffer, count, *type, *basic, op)) return datatype;
  return reinterpret_cast<MPI_Datatype>(api::mark + const_cast<dtype::Datatype*>(basic)->handle());
}
