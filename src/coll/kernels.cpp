#include "coll/kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/bytes.hpp"
#include "coll/vectors.hpp"
#include "mpi_types.h"

namespace vb::coll {
namespace {

using dtype::Datatype;
using dtype::Element;
using enum Operation;

#if defined(__SIZEOF_FLOAT128__)
using Quad = __float128;
#else
using Quad = long double;
#endif

// It computes as a float, and rounds each result to nearest, ties to even.
class Bfloat16 {
 public:
  Bfloat16() = default;
  explicit Bfloat16(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    // Rounding could carry a NaN's payload into its exponent.
    bits_ = std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  operator float() const {  // NOLINT(google-explicit-constructor)
    return std::bit_cast<float>(std::uint32_t{bits_} << 16);
  }

 private:
  std::uint16_t bits_;
};

template <class T>
struct Complex {
  T re, im;
  Complex operator+(Complex other) const { return {T(re + other.re), T(im + other.im)}; }
  Complex operator*(Complex other) const {
    return {T(re * other.re - im * other.im), T(re * other.im + im * other.re)};
  }
};

template <Operation operation, class T>
T apply(T a, T b) {
  if constexpr (operation == sum) return T(a + b);
  // Two shorts would be multiplied as signed ints, and overflow.
  if constexpr (operation == prod && std::is_integral_v<T>) return T(1U * a * b);
  if constexpr (operation == prod) return T(a * b);
  if constexpr (operation == min) return a < b ? a : b;
  if constexpr (operation == max) return a > b ? a : b;
  if constexpr (operation == band) return a & b;
  if constexpr (operation == bor) return a | b;
  if constexpr (operation == bxor) return a ^ b;
  if constexpr (operation == land) return a != 0 && b != 0;
  if constexpr (operation == lor) return a != 0 || b != 0;
  if constexpr (operation == lxor) return (a != 0) != (b != 0);
  if constexpr (operation == replace) return a;
}

template <Operation operation, class T>
[[gnu::noinline]] void combine(const void* left, const void* right, void* out, std::size_t count) {
  std::size_t done = 0;
  if constexpr (has_vector_form<operation, T>) {
    if (count * sizeof(T) >= 64) done = combine_vectors<operation, T>(left, right, out, count);
  }
  for (std::size_t at = done * sizeof(T); at < count * sizeof(T); at += sizeof(T)) {
    const T result = apply<operation>(load<T>(static_cast<const std::byte*>(left) + at),
                                      load<T>(static_cast<const std::byte*>(right) + at));
    std::memcpy(static_cast<std::byte*>(out) + at, &result, sizeof(T));
  }
}

template <Operation operation, class Value, class Index>
[[gnu::noinline]] void locate(const void* left, const void* right, void* out, std::size_t count) {
  struct Pair {
    Value value;
    Index index;
  };
  constexpr std::size_t index = offsetof(Pair, index);
  for (std::size_t at = 0; at < count * sizeof(Pair); at += sizeof(Pair)) {
    const std::byte* a = static_cast<const std::byte*>(left) + at;
    const std::byte* b = static_cast<const std::byte*>(right) + at;
    const auto x = load<Value>(a), y = load<Value>(b);
    const bool better = operation == replace || (operation == minloc ? x < y : x > y);
    const std::byte* winner = better || (x == y && load<Index>(a + index) < load<Index>(b + index)) ? a : b;
    std::memmove(static_cast<std::byte*>(out) + at, winner, sizeof(Value));
    std::memmove(static_cast<std::byte*>(out) + at + index, winner + index, sizeof(Index));
  }
}

template <Combiner function>
constexpr Kernels both{
    [](const void* in, void* inout, std::size_t count) { function(in, inout, inout, count); }, function};

// Each of these calls `visit` with a value of the C++ type that an element is, if there is one.

template <class... T>
Kernels by_size(Count size, auto visit) {
  Kernels found;
  static_cast<void>(((size == sizeof(T) && (found = visit(T{}), true)) || ...));
  return found;
}
Kernels as_unsigned(Count size, auto visit) {
  return by_size<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t, __uint128_t>(size, visit);
}
Kernels as_integer(const Datatype& type, auto visit) {
  if (type.element == Element::unsigned_integer)
    return by_size<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(type.size, visit);
  return by_size<std::int8_t, std::int16_t, std::int32_t, std::int64_t, __int128_t>(type.size, visit);
}
Kernels as_real(Count size, bool long_double, auto visit) {
  if (long_double) return visit(0.0L);
#if defined(__FLT16_MAX__)
  if (size == 2) return visit(_Float16{});
#endif
  return by_size<float, double, Quad>(size, visit);
}

bool is_c_integer(const Datatype& type) {
  return type.element == Element::signed_integer || type.element == Element::unsigned_integer;
}
bool is_whole_number(const Datatype& type) {
  return is_c_integer(type) || type.element == Element::fortran_integer;
}
bool is_real(const Datatype& type) {
  return type.element == Element::real || type.element == Element::long_double;
}

Kernels as_ordered(const Datatype& type, auto visit) {
  if (type.element == Element::bfloat16) return visit(Bfloat16{});
  if (is_real(type)) return as_real(type.size, type.element == Element::long_double, visit);
  return is_whole_number(type) ? as_integer(type, visit) : Kernels{};
}

template <Operation operation>
constexpr auto plain = []<class T>(T) { return both<combine<operation, T>>; };

template <Operation operation>
Kernels arithmetic(const Datatype& type) {
  // Unsigned arithmetic gives the same bits, and wraps where signed would be undefined.
  if (is_whole_number(type)) return as_unsigned(type.size, plain<operation>);
  if (type.element == Element::bfloat16) return plain<operation>(Bfloat16{});
  if (is_real(type)) return as_real(type.size, type.element == Element::long_double, plain<operation>);
  if (type.element != Element::complex && type.element != Element::long_double_complex) return {};
  return as_real(type.size / 2, type.element == Element::long_double_complex,
                 []<class T>(T) { return both<combine<operation, Complex<T>>>; });
}

template <Operation operation>
Kernels bitwise(const Datatype& type) {
  return is_whole_number(type) || type.element == Element::byte ? as_unsigned(type.size, plain<operation>)
                                                                : Kernels{};
}

template <Operation operation>
Kernels logical(const Datatype& type) {
  // The standard gives the multi-language types no logical operations, but programs use them as C integers.
  const auto is = [&](MPI_Datatype handle) { return &type == &dtype::predefined(handle); };
  const bool fits = is_c_integer(type) || type.element == Element::logical || is(MPI_AINT) || is(MPI_COUNT) ||
                    is(MPI_OFFSET);
  return fits ? as_unsigned(type.size, plain<operation>) : Kernels{};
}

template <Operation operation>
Kernels located(const Datatype& type) {
  if (type.element != Element::pair) return {};
  const Datatype& index = *type.pair_index;
  return as_ordered(*type.pair_value, [&]<class Value>(Value) {
    // Fortran's pairs have an index of the value's own type.
    if (!is_whole_number(index)) return both<locate<operation, Value, Value>>;
    return as_integer(index, []<class Index>(Index) { return both<locate<operation, Value, Index>>; });
  });
}

Kernels replacement(const Datatype& type) {
  if (type.element != Element::pair) {
    return type.size == 32 ? plain<replace>(std::array<std::byte, 32>{})
                           : as_unsigned(type.size, plain<replace>);
  }
  return as_unsigned(type.pair_value->size, [&]<class Value>(Value) {
    return as_unsigned(type.pair_index->size,
                       []<class Index>(Index) { return both<locate<replace, Value, Index>>; });
  });
}

Kernels no_kernels(const Datatype& /*type*/) {
  return {[](const void* /*in*/, void* /*inout*/, std::size_t /*count*/) {}};
}

}  // namespace

Kernels find_kernels(Operation operation, const Datatype& predefined) {
  static constexpr std::array<Kernels (*)(const Datatype&), static_cast<std::size_t>(user)> finders{
      arithmetic<sum>,
      arithmetic<prod>,
      [](const Datatype& type) { return as_ordered(type, plain<min>); },
      [](const Datatype& type) { return as_ordered(type, plain<max>); },
      bitwise<band>,
      bitwise<bor>,
      bitwise<bxor>,
      logical<land>,
      logical<lor>,
      logical<lxor>,
      located<minloc>,
      located<maxloc>,
      replacement,
      no_kernels};
  return operation == user ? Kernels{} : finders[static_cast<std::size_t>(operation)](predefined);
}

}  // namespace vb::coll
