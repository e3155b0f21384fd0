#include <array>
#include <complex>

#include "dtype/model.hpp"

namespace {

TEST(Packing, AppendsAndRefusesToOverrun) {
  const std::array numbers{1, 2, 3, 4, 5};
  const Type odd(MPI_Type_vector, 3, 1, 2, MPI_INT);
  std::array<int, 6> packed{};
  int position = 0;
  OK(MPI_Pack(&numbers[1], 1, MPI_INT, packed.data(), 20, &position, MPI_COMM_SELF));
  OK(MPI_Pack(numbers.data(), 1, *odd, packed.data(), 20, &position, MPI_COMM_SELF));
  OK(MPI_Pack(nullptr, 0, *odd, nullptr, 20, &position, MPI_COMM_SELF));
  FAILS_WITH(MPI_ERR_TRUNCATE,
             MPI_Pack(numbers.data(), 1, *odd, packed.data(), 20, &position, MPI_COMM_SELF));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Pack(numbers.data(), 1, MPI_INT, nullptr, 20, &position, MPI_COMM_SELF));
  EXPECT_EQ(position, 16);
  EXPECT_EQ(packed, (std::array{2, 1, 3, 5, 0, 0}));

  std::array<int, 5> got{};
  MPI_Count from = 4;
  FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Unpack_c(packed.data(), 15, &from, got.data(), 1, *odd, MPI_COMM_SELF));
  OK(MPI_Unpack_c(packed.data(), 16, &from, got.data(), 1, *odd, MPI_COMM_SELF));
  EXPECT_EQ(from, 16);
  EXPECT_EQ(got, (std::array{1, 0, 3, 0, 5}));
  position = -1;
  FAILS_WITH(MPI_ERR_ARG, MPI_Unpack(packed.data(), 16, &position, got.data(), 1, MPI_INT, MPI_COMM_SELF));
}

TEST(Packing, SizesTooLargeAreUndefined) {
  int size = 0;
  MPI_Count large = 0;
  OK(MPI_Pack_size(1 << 30, MPI_DOUBLE_INT, MPI_COMM_SELF, &size));
  EXPECT_EQ(size, MPI_UNDEFINED);
  OK(MPI_Pack_size_c(1 << 30, MPI_DOUBLE_INT, MPI_COMM_SELF, &large));
  EXPECT_EQ(large, MPI_Count{12} << 30);
  OK(MPI_Pack_external_size_c("external32", INT64_MAX, MPI_INT, &large));
  EXPECT_EQ(large, MPI_UNDEFINED);
}

template <class T>
void converts(MPI_Datatype type, T value, Memory external, std::size_t padded_to = 0) {
  external.resize(std::max(external.size(), padded_to));
  MPI_Aint size = -1, position = 0;
  OK(MPI_Pack_external_size("external32", 1, type, &size));
  Memory packed(size, 9);
  OK(MPI_Pack_external("external32", &value, 1, type, packed.data(), size, &position));
  EXPECT_EQ(packed, external);
  EXPECT_EQ(position, size);
  T back{};
  position = 0;
  OK(MPI_Unpack_external("external32", packed.data(), size, &position, &back, 1, type));
  EXPECT_TRUE(back == value);
}

TEST(External32, HasTheStandardsBytes) {
  converts(MPI_CHAR, 'a', {'a'});
  converts(MPI_SHORT, std::int16_t{-2}, {0xff, 0xfe});
  converts(MPI_INT, 0x01020304, {1, 2, 3, 4});
  converts(MPI_LONG, -3L, {0xff, 0xff, 0xff, 0xfd});
  converts(MPI_UNSIGNED_LONG, 0xfffffffdUL, {0xff, 0xff, 0xff, 0xfd});
  converts(MPI_AINT, 0x0102030405060708L, {1, 2, 3, 4, 5, 6, 7, 8});
  converts(MPI_WCHAR, L'\xfb01', {0xfb, 0x01});
  converts(MPI_C_BOOL, true, {1});
  converts(MPI_LOGICAL, 1, {0, 0, 0, 1});
  converts(MPI_DOUBLE, -2.5, {0xc0, 0x04}, 8);
  converts(MPI_CXX_FLOAT_COMPLEX, std::complex(1.F, -2.F), {0x3f, 0x80, 0, 0, 0xc0}, 8);
  converts(MPI_LONG_DOUBLE, 1 + 0x1p-63L, {0x3f, 0xff, 0, 0, 0, 0, 0, 0, 0, 2}, 16);
  converts(MPI_CXX_LONG_DOUBLE_COMPLEX, std::complex(0.L, -1.5L),
           {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xbf, 0xff, 0x80}, 32);
  converts(MPI_INTEGER16, __int128_t{1} << 120, {1}, 16);
  converts(MPI_LONG_INT, std::pair(-1L, 2), {0xff, 0xff, 0xff, 0xff, 0, 0, 0, 2});
}

TEST(External32, AnyNonzeroLogicalIsTrue) {
  const Memory packed{0x80, 0, 0, 0};
  int logical = 0;
  MPI_Count position = 0;
  OK(MPI_Unpack_external_c("external32", packed.data(), 4, &position, &logical, 1, MPI_LOGICAL));
  EXPECT_EQ(logical, 1);
}

TEST(External32, ConvertsEachFieldOfManyStructs) {
  struct Record {
    char letter;
    std::array<long, 600> numbers;
    bool operator==(const Record&) const = default;
  };
  const std::array lengths{1, 600};
  const std::array<MPI_Aint, 2> offsets{offsetof(Record, letter), offsetof(Record, numbers)};
  const std::array types{MPI_CHAR, MPI_LONG};
  const Type record(MPI_Type_create_struct, 2, lengths.data(), offsets.data(), types.data());
  const Type two(MPI_Type_contiguous, 2, *record);
  std::array<Record, 2> records{{{'a'}, {'b'}}};
  Memory external;
  for (Record& each : records) {
    external.push_back(each.letter);
    for (long& number : each.numbers) {
      number = std::ssize(external) % 251;
      external.insert(external.end(), {0, 0, 0, static_cast<std::uint8_t>(number)});
    }
  }
  converts(*two, records, external);
}

TEST(External32, RefusesWhatItCannotHold) {
  std::array<char, 8> packed{};
  MPI_Count position = 0;
  const auto pack = [&](const char* datarep, long value, MPI_Datatype type, int room) {
    return MPI_Pack_external_c(datarep, &value, 1, type, packed.data(), room, &position);
  };
  FAILS_WITH(MPI_ERR_CONVERSION, pack("external32", 1L << 31, MPI_LONG, 8));
  FAILS_WITH(MPI_ERR_CONVERSION, pack("external32", -1, MPI_UNSIGNED_LONG, 8));
  FAILS_WITH(MPI_ERR_CONVERSION, pack("external32", 0x1f600, MPI_WCHAR, 8));
  FAILS_WITH(MPI_ERR_TRUNCATE, pack("external32", 1, MPI_LONG, 3));
  FAILS_WITH(MPI_ERR_UNSUPPORTED_DATAREP, pack("native", 1, MPI_LONG, 8));
  EXPECT_EQ(position, 0);
  EXPECT_EQ(packed, (std::array<char, 8>{}));
}

}  // namespace
