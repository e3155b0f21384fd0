// The arithmetic of the operations.
#include <complex>
#include <random>

#include "base/bytes.hpp"
#include "support/mpi_test.hpp"

namespace {

// Misaligned, and long enough for vectors and a tail.
template <class T, class Model>
void check(MPI_Datatype type, MPI_Op op, Model model) {
  constexpr int count = 151;
  std::mt19937_64 random(1);
  const auto draw = [&] {
    return random() % 4 == 0 ? T{} : static_cast<T>(static_cast<std::int64_t>(random()));
  };
  std::vector<char> in(count * sizeof(T) + 1), inout(in);
  std::vector<T> expected;
  for (std::size_t at = 1; at < in.size(); at += sizeof(T)) {
    const T a = draw(), b = draw();
    std::memcpy(&in[at], &a, sizeof(T));
    std::memcpy(&inout[at], &b, sizeof(T));
    expected.push_back(static_cast<T>(model(a, b)));
  }
  OK(MPI_Reduce_local(&in[1], &inout[1], count, type, op));
  for (int i = 0; i < count; ++i) {
    if (vb::load<T>(&inout[1 + i * sizeof(T)]) != expected[i])
      FAIL() << "type " << type << ", op " << op << ", item " << i;
  }
}

template <class T>
void check_number(MPI_Datatype type) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  using Model = T (*)(T, T);
  check<T, Model>(type, MPI_SUM, [](T a, T b) { return T(Wide(a) + Wide(b)); });
  check<T, Model>(type, MPI_PROD, [](T a, T b) { return T(Wide(a) * Wide(b)); });
  check<T, Model>(type, MPI_MIN, [](T a, T b) { return std::min(a, b); });
  check<T, Model>(type, MPI_MAX, [](T a, T b) { return std::max(a, b); });
  if constexpr (std::is_integral_v<T>) {
    check<T, Model>(type, MPI_BAND, [](T a, T b) { return T(a & b); });
    check<T, Model>(type, MPI_BOR, [](T a, T b) { return T(a | b); });
    check<T, Model>(type, MPI_BXOR, [](T a, T b) { return T(a ^ b); });
    check<T, Model>(type, MPI_LAND, [](T a, T b) { return T(a && b); });
    check<T, Model>(type, MPI_LOR, [](T a, T b) { return T(a || b); });
    check<T, Model>(type, MPI_LXOR, [](T a, T b) { return T(!a != !b); });
  }
}

TEST(Op, EverySignAndWidth) {
  check_number<std::int8_t>(MPI_INT8_T);
  check_number<std::uint8_t>(MPI_UINT8_T);
  check_number<std::int16_t>(MPI_SHORT);
  check_number<std::uint16_t>(MPI_UINT16_T);
  check_number<std::int32_t>(MPI_INT);
  check_number<std::uint32_t>(MPI_UINT32_T);
  check_number<std::int64_t>(MPI_LONG_LONG);
  check_number<std::uint64_t>(MPI_UINT64_T);
  check_number<std::int64_t>(MPI_COUNT);
  check_number<float>(MPI_FLOAT);
  check_number<double>(MPI_DOUBLE);
  check_number<long double>(MPI_LONG_DOUBLE);
}

// By their bits: 1, 1.5, 3, -2, the next number above 1, half the step up to it, and a NaN.
void check_half_precision(MPI_Datatype type, std::array<std::uint16_t, 7> numbers) {
  const auto [one, one_and_a_half, three, minus_two, above_one, half_step, nan] = numbers;
  const auto result = [&](std::uint16_t in, MPI_Op op, std::uint16_t inout) {
    EXPECT_TRUE(has_class(MPI_Reduce_local(&in, &inout, 1, type, op), MPI_SUCCESS));
    return inout;
  };
  EXPECT_EQ(result(three, MPI_SUM, minus_two), one);
  EXPECT_EQ(result(one_and_a_half, MPI_PROD, minus_two), three | 0x8000);
  EXPECT_EQ(result(one, MPI_MIN, minus_two), minus_two);
  EXPECT_EQ(result(one, MPI_MAX, minus_two), one);
  // Ties go to the even neighbour.
  EXPECT_EQ(result(one, MPI_SUM, half_step), one);
  EXPECT_EQ(result(above_one, MPI_SUM, half_step), above_one + 1);
  EXPECT_EQ(result(nan, MPI_SUM, one), nan);
  std::uint16_t own = rank_in() == 0 ? three : rank_in() == size_of() - 1 ? minus_two : 0;
  OK(MPI_Allreduce(MPI_IN_PLACE, &own, 1, type, MPI_SUM, MPI_COMM_WORLD));
  EXPECT_EQ(own, size_of() == 1 ? three : one);
  FAILS_WITH(MPI_ERR_OP, MPI_Reduce_local(numbers.data(), &own, 1, type, MPI_BAND));
}

TEST(Op, HalfPrecision) {
  check_half_precision(MPIX_C_FLOAT16, {0x3c00, 0x3e00, 0x4200, 0xc000, 0x3c01, 0x1000, 0x7fff});
  check_half_precision(MPIX_BFLOAT16, {0x3f80, 0x3fc0, 0x4040, 0xc000, 0x3f81, 0x3b80, 0x7fff});
}

TEST(Op, ComplexNumbers) {
  const std::complex<double> in(1, 2);
  std::complex<double> inout(3, -5);
  OK(MPI_Reduce_local_c(&in, &inout, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD));
  OK(MPI_Reduce_local_c(&in, &inout, 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM));
  EXPECT_EQ(inout, std::complex<double>(14, 3));
  FAILS_WITH(MPI_ERR_OP, MPI_Reduce_local(&in, &inout, 1, MPI_C_DOUBLE_COMPLEX, MPI_MAX));
}

// The first pair's values differ, and the second's tie.
template <class Value, class Index>
void check_pair(MPI_Datatype value_type, MPI_Datatype index_type, Index base) {
  struct Pair {
    Value value;
    Index index;
  };
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_get_value_index(value_type, index_type, &type));
  const int last = size_of() - 1;
  for (MPI_Op op : {MPI_MINLOC, MPI_MAXLOC}) {
    std::array<Pair, 2> pairs{
        {{Value(1 - rank_in()), Index(base + rank_in())}, {Value(3), Index(base - rank_in())}}};
    OK(MPI_Allreduce(MPI_IN_PLACE, pairs.data(), 2, type, op, MPI_COMM_WORLD));
    EXPECT_TRUE(pairs[0].value == Value(op == MPI_MINLOC ? 1 - last : 1));
    EXPECT_TRUE(pairs[0].index == Index(op == MPI_MINLOC ? base + last : base));
    EXPECT_TRUE(pairs[1].value == 3 && pairs[1].index == Index(base - last));
  }
}

TEST(Op, LocationsInAnyPair) {
  check_pair<int, int>(MPI_INT, MPI_INT, 0);
  check_pair<short, int>(MPI_SHORT, MPI_INT, 0);
  check_pair<double, int>(MPI_DOUBLE, MPI_INT, 0);
  check_pair<long double, int>(MPI_LONG_DOUBLE, MPI_INT, 0);
  check_pair<float, std::int64_t>(MPI_FLOAT, MPI_INT64_T, std::int64_t{1} << 40);
  check_pair<std::int8_t, std::uint64_t>(MPI_INT8_T, MPI_UINT64_T, std::uint64_t{1} << 63);
}

TEST(Op, APredefinedOneWorksOnADerivedTypeOfOneElement) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(2, 1, 2, MPI_INT, &type));
  OK(MPI_Type_commit(&type));
  const std::array in{1, 2, 3};
  std::array inout{10, 20, 30};
  OK(MPI_Reduce_local(in.data(), inout.data(), 1, type, MPI_SUM));
  EXPECT_EQ(inout, (std::array{11, 20, 33}));
  OK(MPI_Type_free(&type));
}

TEST(Op, ACountTooLargeForAUsersFunctionGoesInPieces) {
  static std::vector<std::pair<std::uintptr_t, int>> calls;
  MPI_Op op = MPI_OP_NULL;
  const auto record = [](void* /*in*/, void* inout, int* length, MPI_Datatype* /*type*/) {
    calls.emplace_back(reinterpret_cast<std::uintptr_t>(inout), *length);
  };
  OK(MPI_Op_create(record, 0, &op));
  char in = 0, inout = 0;  // The function does not look at them.
  OK(MPI_Reduce_local_c(&in, &inout, MPI_Count{INT_MAX} + 5, MPI_BYTE, op));
  const auto start = reinterpret_cast<std::uintptr_t>(&inout);
  EXPECT_EQ(calls, (decltype(calls){{start, INT_MAX}, {start + INT_MAX, 5}}));

  int commutative = -1;
  OK(MPI_Op_commutative(op, &commutative));
  EXPECT_EQ(commutative, 0);
  OK(MPI_Op_commutative(MPI_MAXLOC, &commutative));
  EXPECT_EQ(commutative, 1);
  OK(MPI_Op_free(&op));
  EXPECT_EQ(op, MPI_OP_NULL);
  op = MPI_SUM;
  FAILS_WITH(MPI_ERR_OP, MPI_Op_free(&op));
}

}  // namespace
