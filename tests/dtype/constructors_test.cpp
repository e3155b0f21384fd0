// Bounds, contents, limits and bad arguments.
#include <array>

#include "dtype/model.hpp"

namespace {

using Ints = std::vector<int>;
using Addresses = std::vector<MPI_Aint>;
using Types = std::vector<MPI_Datatype>;

TEST(Bounds, EmptyBlocksDoNotCount) {
  EXPECT_EQ(measures(*Type(MPI_Type_contiguous, 0, MPI_DOUBLE)), Counts(5, 0));
  const Type type(MPI_Type_create_struct, 2, Ints{0, 3}.data(), Addresses{64, 8}.data(),
                  Types{MPI_DOUBLE, MPI_INT}.data());
  EXPECT_EQ(measures(*type), (Counts{12, 8, 12, 8, 12}));
}

TEST(Bounds, ExplicitOnesAreKeptUnpadded) {
  const Type wide(MPI_Type_create_resized, MPI_DOUBLE, 0, 12);
  EXPECT_EQ(measures(*Type(MPI_Type_contiguous, 3, *wide)), (Counts{24, 0, 36, 0, 32}));
}

TEST(Bounds, AStructIsPaddedAsInC) {
  struct Record {
    char first;
    long double middle;
    short last;
  };
  const Addresses offsets{offsetof(Record, first), offsetof(Record, middle), offsetof(Record, last)};
  const Type type(MPI_Type_create_struct, 3, Ints(3, 1).data(), offsets.data(),
                  Types{MPI_CHAR, MPI_LONG_DOUBLE, MPI_SHORT}.data());
  EXPECT_EQ(measures(*type), (Counts{19, 0, sizeof(Record), 0, 34}));
}

TEST(Limits, ABillionBlocksCostNoMoreThanTwo) {
  const MPI_Count billion = 1'000'000'000;
  const Type row(MPI_Type_vector, billion, 1, 3, MPI_SHORT);
  const Type type(MPI_Type_create_hvector, billion, 1, 7 * billion, *row);
  int size = 0, elements = 0;
  Counts found(5);
  OK(MPI_Type_size(*row, &size));
  EXPECT_EQ(size, 2 * billion);
  OK(MPI_Type_size(*type, &size));
  EXPECT_EQ(size, MPI_UNDEFINED);
  OK(MPI_Type_size_x(*type, found.data()));
  OK(MPI_Type_get_extent_x(*type, &found[1], &found[2]));
  OK(MPI_Type_get_true_extent_x(*type, &found[3], &found[4]));
  const MPI_Count blocks = billion * billion, extent = 7 * blocks - billion - 4;
  EXPECT_EQ(found, (Counts{2 * blocks, 0, extent, 0, extent}));
  OK(MPI_Type_get_extent(*type, &found[1], &found[2]));
  OK(MPI_Type_get_true_extent(*row, &found[3], &found[4]));
  EXPECT_EQ(found, (Counts{2 * blocks, 0, extent, 0, 6 * billion - 4}));

  MPIX_Iov last{};
  OK(MPIX_Type_iov(*type, blocks - 1, &last, 1, found.data()));
  EXPECT_EQ(reinterpret_cast<MPI_Count>(last.iov_base), extent - 2);

  MPI_Status status{};
  OK(MPI_Status_set_elements_x(&status, *type, blocks - 1));
  OK(MPI_Get_elements_x(&status, *row, found.data()));
  OK(MPI_Get_elements(&status, *row, &elements));
  OK(MPI_Status_set_elements_c(&status, *type, blocks));
  OK(MPI_Get_count_c(&status, *row, &found[1]));
  EXPECT_EQ((Counts{found[0], elements, found[1]}), (Counts{blocks - 1, MPI_UNDEFINED, billion}));
}

// Replaces `type` by a struct of it and `second`, one byte apart.
int extend(MPI_Datatype& type, MPI_Datatype second) {
  MPI_Datatype old = type;
  const int code = MPI_Type_create_struct(2, Ints{1, 1}.data(), Addresses{0, measures(old)[2] + 1}.data(),
                                          Types{old, second}.data(), &type);
  if (code == MPI_SUCCESS) MPI_Type_free(&old);
  return code;
}

TEST(Limits, NestedStructsShareTheirParts) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_dup(MPI_CHAR, &type));
  for (int level = 0; level < 55; ++level) {
    OK(extend(type, type));
    OK(extend(type, MPI_BYTE));
  }
  MPI_Count runs = 0, bytes = 0;
  OK(MPIX_Type_iov_len(type, -1, &runs, &bytes));
  EXPECT_EQ((Counts{runs, bytes}), Counts(2, (MPI_Count{1} << 56) - 1));
  OK(MPI_Type_free(&type));
}

TEST(Limits, TheDeepestTypeWorksAndADeeperOneIsRefused) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_dup(MPI_CHAR, &type));
  for (int depth = 1; depth < 2048; ++depth) OK(extend(type, MPI_BYTE));
  FAILS_WITH(MPI_ERR_TYPE, extend(type, MPI_BYTE));
  OK(MPI_Type_commit(&type));
  const Memory source = noise(4096, 0);
  Memory packed(2048), expected;
  for (std::size_t i = 0; i < source.size(); i += 2) expected.push_back(source[i]);
  MPI_Aint position = 0;
  OK(MPI_Pack_external("external32", source.data(), 1, type, packed.data(), 2048, &position));
  EXPECT_EQ(packed, expected);
  OK(MPI_Type_free(&type));
}

TEST(Limits, OverflowIsAnError) {
  const MPI_Count huge = MPI_Count{1} << 62;
  const Type far(MPI_Type_create_resized, MPI_INT, 0, huge);
  const Counts sizes{huge, 4}, ones{1, 1}, zeros{0, 0};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  for (const int code :
       {MPI_Type_contiguous_c(huge, MPI_INT, &type), MPI_Type_contiguous(2, *far, &type),
        MPI_Type_vector_c(huge, 1, 0, MPI_INT, &type), MPI_Type_vector(2, 1, -4, *far, &type),
        MPI_Type_create_hindexed_block(2, 1, Addresses{-huge, huge}.data(), MPI_INT, &type),
        MPI_Type_create_resized(MPI_INT, huge, huge, &type),
        MPI_Type_create_subarray_c(2, sizes.data(), ones.data(), zeros.data(), MPI_ORDER_C, MPI_CHAR, &type)})
    FAILS_WITH(MPI_ERR_VALUE_TOO_LARGE, code);
  EXPECT_EQ(type, MPI_DATATYPE_NULL);
}

TEST(Arguments, BadOnesGetTheirClass) {
  MPI_Datatype type = MPI_INT;
  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_free(&type));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_vector(1, -1, 1, MPI_INT, &type));
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_indexed(1, nullptr, Ints{0}.data(), MPI_INT, &type));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_create_struct(1, Ints{1}.data(), Addresses{0}.data(),
                                                  Types{MPI_DATATYPE_NULL}.data(), &type));
  const auto section = [&](int subsize, int start, int stride, int order = MPI_ORDER_C) {
    return MPIX_Type_create_strided_subarray(1, Ints{5}.data(), &subsize, &start, &stride, order, MPI_INT,
                                             &type);
  };
  for (const int code : {section(3, 1, 2), section(2, 1, -2), section(1, 5, 1), section(-1, 0, 1),
                         section(1, 0, 0), section(1, 0, 1, 0)})
    FAILS_WITH(MPI_ERR_ARG, code);
  const auto share = [&](int rank, int distrib, int darg, int psize) {
    return MPI_Type_create_darray(2, rank, 1, Ints{5}.data(), &distrib, &darg, &psize, MPI_ORDER_C, MPI_INT,
                                  &type);
  };
  FAILS_WITH(MPI_ERR_RANK, share(2, MPI_DISTRIBUTE_BLOCK, 3, 2));
  for (const int code : {share(0, MPI_DISTRIBUTE_BLOCK, 2, 2), share(0, MPI_DISTRIBUTE_CYCLIC, 0, 2),
                         share(0, 0, 3, 2), share(0, MPI_DISTRIBUTE_CYCLIC, 1, 3)})
    FAILS_WITH(MPI_ERR_ARG, code);

  OK(MPI_Type_contiguous(1, MPI_INT, &type));
  int value = 0, position = 0;
  FAILS_WITH(MPI_ERR_TYPE, MPI_Pack(&value, 1, type, &value, 4, &position, MPI_COMM_SELF));
  const Type user(MPI_Type_dup, type);
  MPI_Datatype stale = type;
  OK(MPI_Type_free(&type));
  EXPECT_EQ(type, MPI_DATATYPE_NULL);
  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_free(&stale));
}

void has_contents(MPI_Datatype type, int combiner, const Ints& integers, const Addresses& addresses,
                  const Counts& large, const Types& types = {MPI_INT}) {
  SCOPED_TRACE(combiner);
  Counts n(4);
  int found = 0;
  OK(MPI_Type_get_envelope_c(type, n.data(), &n[1], &n[2], &n[3], &found));
  EXPECT_EQ(found, combiner);
  Ints i(n[0]), small(3);
  Addresses a(n[1]);
  Counts c(n[2]);
  Types d(n[3]);
  OK(MPI_Type_get_contents_c(type, n[0], n[1], n[2], n[3], i.data(), a.data(), c.data(), d.data()));
  EXPECT_EQ(std::tie(i, a, c, d), std::tie(integers, addresses, large, types));
  const int small_result = large.empty() ? MPI_SUCCESS : MPI_ERR_TYPE;
  FAILS_WITH(small_result, MPI_Type_get_envelope(type, small.data(), &small[1], &small[2], &found));
  FAILS_WITH(small_result,
             MPI_Type_get_contents(type, small[0], small[1], small[2], i.data(), a.data(), d.data()));
}

TEST(Contents, AreTheConstructorsArguments) {
  const std::array<int, 2> x{2, 3}, y{9, 5}, z{1, 0}, how{MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK};
  const std::array<MPI_Count, 2> big_x{2, 3}, big_y{9, 5}, big_z{1, 0};
  const Types types{MPI_INT, MPI_CHAR};
  const int c = MPI_ORDER_C;
  const auto both = [](int combiner, const Type& small, const Ints& integers, const Addresses& addresses,
                       const Type& large, const Types& old = {MPI_INT}) {
    has_contents(*small, combiner, integers, addresses, {}, old);
    Counts counts(integers.begin(), integers.end());
    counts.insert(counts.end(), addresses.begin(), addresses.end());
    has_contents(*large, combiner, {}, {}, counts, old);
    EXPECT_EQ(measures(*small), measures(*large));
  };
  both(MPI_COMBINER_CONTIGUOUS, Type(MPI_Type_contiguous, 4, MPI_INT), {4}, {},
       Type(MPI_Type_contiguous_c, 4, MPI_INT));
  both(MPI_COMBINER_VECTOR, Type(MPI_Type_vector, 4, 2, -3, MPI_INT), {4, 2, -3}, {},
       Type(MPI_Type_vector_c, 4, 2, -3, MPI_INT));
  both(MPI_COMBINER_HVECTOR, Type(MPI_Type_create_hvector, 4, 2, 9, MPI_INT), {4, 2}, {9},
       Type(MPI_Type_create_hvector_c, 4, 2, 9, MPI_INT));
  both(MPI_COMBINER_INDEXED, Type(MPI_Type_indexed, 2, x.data(), y.data(), MPI_INT), {2, 2, 3, 9, 5}, {},
       Type(MPI_Type_indexed_c, 2, big_x.data(), big_y.data(), MPI_INT));
  both(MPI_COMBINER_HINDEXED, Type(MPI_Type_create_hindexed, 2, x.data(), big_y.data(), MPI_INT), {2, 2, 3},
       {9, 5}, Type(MPI_Type_create_hindexed_c, 2, big_x.data(), big_y.data(), MPI_INT));
  both(MPI_COMBINER_INDEXED_BLOCK, Type(MPI_Type_create_indexed_block, 2, 4, y.data(), MPI_INT), {2, 4, 9, 5},
       {}, Type(MPI_Type_create_indexed_block_c, 2, 4, big_y.data(), MPI_INT));
  both(MPI_COMBINER_HINDEXED_BLOCK, Type(MPI_Type_create_hindexed_block, 2, 4, big_y.data(), MPI_INT), {2, 4},
       {9, 5}, Type(MPI_Type_create_hindexed_block_c, 2, 4, big_y.data(), MPI_INT));
  both(MPI_COMBINER_STRUCT, Type(MPI_Type_create_struct, 2, x.data(), big_y.data(), types.data()), {2, 2, 3},
       {9, 5}, Type(MPI_Type_create_struct_c, 2, big_x.data(), big_y.data(), types.data()), types);
  both(MPI_COMBINER_RESIZED, Type(MPI_Type_create_resized, MPI_INT, -1, 7), {}, {-1, 7},
       Type(MPI_Type_create_resized_c, MPI_INT, -1, 7));
  has_contents(*Type(MPI_Type_dup, MPI_INT), MPI_COMBINER_DUP, {}, {}, {});
  has_contents(*Type(MPI_Type_create_subarray, 2, y.data(), x.data(), z.data(), c, MPI_INT),
               MPI_COMBINER_SUBARRAY, {2, 9, 5, 2, 3, 1, 0, c}, {}, {});
  has_contents(*Type(MPI_Type_create_subarray_c, 2, big_y.data(), big_x.data(), big_z.data(), c, MPI_INT),
               MPI_COMBINER_SUBARRAY, {2, c}, {}, {9, 5, 2, 3, 1, 0});
  has_contents(*Type(MPI_Type_create_darray, 6, 4, 2, y.data(), how.data(), x.data(), x.data(), c, MPI_INT),
               MPI_COMBINER_DARRAY, {6, 4, 2, 9, 5, how[0], how[1], 2, 3, 2, 3, c}, {}, {});
  has_contents(
      *Type(MPI_Type_create_darray_c, 6, 4, 2, big_y.data(), how.data(), x.data(), x.data(), c, MPI_INT),
      MPI_COMBINER_DARRAY, {6, 4, 2, how[0], how[1], 2, 3, 2, 3, c}, {}, {9, 5});
  const Type section(MPIX_Type_create_strided_subarray_c, 1, big_y.data(), big_x.data(), big_z.data(),
                     &big_x[1], c, MPI_INT);
  EXPECT_EQ(measures(*section), (Counts{8, 0, 36, 4, 16}));

  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_get_contents(MPI_INT, 0, 0, 0, nullptr, nullptr, nullptr));
  FAILS_WITH(MPI_ERR_ARG,
             MPI_Type_get_contents(*Type(MPI_Type_dup, MPI_INT), 0, 0, 0, nullptr, nullptr, nullptr));
}

TEST(Contents, GiveANewTypeThatLeavesAttributesAlone) {
  int keyval = 0, deleted = 0;
  const auto count = [](MPI_Datatype, int, void*, void* total) {
    return ++*static_cast<int*>(total), int{MPI_SUCCESS};
  };
  OK(MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count, &keyval, &deleted));
  {
    const Type inner(MPI_Type_vector, 2, 1, 3, MPI_INT);
    OK(MPI_Type_set_attr(*inner, keyval, nullptr));
    const Type outer(MPI_Type_dup, *inner);
    MPI_Datatype given = MPI_DATATYPE_NULL;
    OK(MPI_Type_get_contents(*outer, 0, 0, 1, nullptr, nullptr, &given));
    has_contents(given, MPI_COMBINER_VECTOR, {2, 1, 3}, {}, {});
    OK(MPI_Type_free(&given));
    EXPECT_EQ(deleted, 0);
  }
  EXPECT_EQ(deleted, 2);
  OK(MPI_Type_free_keyval(&keyval));
}

TEST(Names, ASynonymGivesTheStandardsFirstName) {
  for (const auto& [type, expected] :
       {std::pair(MPI_C_FLOAT_COMPLEX, "MPI_C_COMPLEX"), std::pair(MPI_LONG_LONG, "MPI_LONG_LONG_INT")}) {
    std::array<char, MPI_MAX_OBJECT_NAME> name{};
    int length = 0;
    OK(MPI_Type_get_name(type, name.data(), &length));
    EXPECT_STREQ(name.data(), expected);
  }
}

TEST(Matching, ValueAndIndexPairs) {
  const auto pair_of = [](MPI_Datatype value, MPI_Datatype index) {
    MPI_Datatype pair = MPI_BYTE;
    MPI_Type_get_value_index(value, index, &pair);
    return pair;
  };
  EXPECT_EQ(pair_of(MPI_DOUBLE, MPI_INT), MPI_DOUBLE_INT);
  EXPECT_EQ(pair_of(MPI_REAL, MPI_REAL), MPI_2REAL);
  EXPECT_EQ(pair_of(MPI_FLOAT, MPI_FLOAT), MPI_DATATYPE_NULL);
  EXPECT_EQ(pair_of(MPI_C_COMPLEX, MPI_INT), MPI_DATATYPE_NULL);
  MPI_Datatype pair = pair_of(MPI_FLOAT, MPI_UINT64_T);
  EXPECT_EQ(pair, pair_of(MPI_FLOAT, MPI_UINT64_T));
  EXPECT_EQ(measures(pair), (Counts{12, 0, 16, 0, 16}));
  has_contents(pair, MPI_COMBINER_VALUE_INDEX, {}, {}, {}, {MPI_FLOAT, MPI_UINT64_T});
  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_free(&pair));
  const std::pair lower(1.F, 1UL << 40);
  std::pair result(1.F, 1UL << 41);
  OK(MPI_Reduce_local(&lower, &result, 1, pair, MPI_MINLOC));
  EXPECT_EQ(result, lower);
}

TEST(Matching, FortranKinds) {
  MPI_Datatype type = MPI_DATATYPE_NULL, again = MPI_DATATYPE_NULL;
  OK(MPI_Type_create_f90_real(7, MPI_UNDEFINED, &type));
  OK(MPI_Type_create_f90_real(7, MPI_UNDEFINED, &again));
  EXPECT_EQ(type, again);
  has_contents(type, MPI_COMBINER_F90_REAL, {7, MPI_UNDEFINED}, {}, {}, {});
  double one = 1, total = 2;
  OK(MPI_Reduce_local(&one, &total, 1, type, MPI_SUM));
  EXPECT_EQ(total, 3);
  OK(MPI_Type_create_f90_complex(6, 38, &type));
  EXPECT_EQ(measures(type)[0], 16);
  OK(MPI_Type_create_f90_integer(5, &type));
  EXPECT_EQ(measures(type)[0], 4);
  FAILS_WITH(MPI_ERR_TYPE, MPI_Type_free(&type));
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_create_f90_integer(39, &type));
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_create_f90_real(34, 1, &type));
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_create_f90_real(MPI_UNDEFINED, MPI_UNDEFINED, &type));
  OK(MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type));
  EXPECT_EQ(type, MPI_COMPLEX16);
  FAILS_WITH(MPI_ERR_ARG, MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 3, &type));
}

}  // namespace
