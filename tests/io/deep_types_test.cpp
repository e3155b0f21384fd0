// The deepest datatypes, in every use, on a thread with a small stack.
#include <pthread.h>

#include <functional>

#include "io/files.hpp"

namespace {

void on_small_stack(std::function<void()> work) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr std::size_t stack = 256 << 10;
#else
  constexpr std::size_t stack = 64 << 10;  // Under 32 bytes for each level.
#endif
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::max<std::size_t>(stack, PTHREAD_STACK_MIN));
  pthread_t thread{};
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

constexpr int depth = 2048, elements = depth + 1;

// Every other int. Each level adds one, after the older ones or before them, as an int or as `second`.
MPI_Datatype deepest(MPI_Datatype second) {
  MPI_Datatype type = MPI_INT;
  for (int level = 1; level <= depth; ++level) {
    MPI_Datatype old = type, added = level % 2 == 0 ? MPI_INT : second;
    const bool after = level % 3 != 0;
    const int lengths[]{1, 1};
    const MPI_Aint displacements[]{0, after ? 8 * level : 8};
    const MPI_Datatype types[]{after ? old : added, after ? added : old};
    EXPECT_EQ(MPI_Type_create_struct(2, lengths, displacements, types, &type), MPI_SUCCESS);
    if (level > 1) MPI_Type_free(&old);
  }
  return committed(type);
}

struct DeepTypes : FileTest {
  DeepTypes() {
    for (int i = 0; i < elements; ++i) spread[2 * i] = packed[i];
  }
  Ints packed = counting(elements, 1), spread = Ints(2 * elements - 1);
};

TEST_F(DeepTypes, InViewsAndAsData) {
  on_small_stack([&] {
    MPI_Datatype type = deepest(MPI_UNSIGNED);
    for (const char* datarep : {"native", "external32"}) {
      OK(MPI_File_set_size(file, 0));
      OK(view(rank == 1 ? 4 : 0, MPI_INT, type, datarep));
      MPI_Aint extent = 0;
      OK(MPI_File_get_type_extent(file, type, &extent));
      EXPECT_EQ(extent, spread.size() * sizeof(int));
      OK(MPI_File_write_all(file, spread.data(), rank < 2 ? 1 : 0, type, &status));
      const Ints all = stored();
      for (int i = 0; i < std::ssize(all); ++i) {
        const int value = i % 2 == 0 || size > 1 ? i / 2 + 1 : 0;
        ASSERT_EQ(all[i], datarep[0] == 'n' ? value : static_cast<int>(__builtin_bswap32(value)));
      }
      Ints back(spread.size());
      OK(MPI_File_read_at(file, 0, back.data(), 1, type, &status));
      EXPECT_EQ(back, spread);
    }
    MPI_Type_free(&type);
    OK(MPI_File_close(&file));
  });
}

TEST_F(DeepTypes, InPackingListsAndContents) {
  on_small_stack([&] {
    MPI_Datatype type = deepest(MPI_UNSIGNED);
    Ints out(elements), back(spread.size());
    int position = 0;
    OK(MPI_Pack(spread.data(), 1, type, out.data(), 4 * elements, &position, MPI_COMM_SELF));
    EXPECT_EQ(out, packed);
    MPI_Aint to = 0, from = 0;
    OK(MPI_Pack_external("external32", spread.data(), 1, type, out.data(), 4 * elements, &to));
    OK(MPI_Unpack_external("external32", out.data(), 4 * elements, &from, back.data(), 1, type));
    EXPECT_EQ(back, spread);
    OK(MPI_Status_set_elements(&status, type, depth / 3));
    EXPECT_EQ(count_in(status), depth / 3);

    std::vector<MPIX_Iov> runs(elements);
    MPI_Count listed = 0;
    OK(MPIX_Type_iov(type, depth / 3, runs.data(), elements, &listed));
    ASSERT_EQ(listed, elements - depth / 3);
    for (int i = 0; i < listed; ++i)
      ASSERT_EQ(reinterpret_cast<MPI_Aint>(runs[i].iov_base), 8 * (depth / 3 + i));

    int integers[3];
    MPI_Aint addresses[2];
    MPI_Datatype members[2];
    OK(MPI_Type_get_contents(type, 3, 2, 2, integers, addresses, members));
    OK(MPI_Type_free(&type));
    OK(MPI_Type_free(&members[0]));
  });
}

TEST_F(DeepTypes, InMessagesReductionsAndWindows) {
  on_small_stack([&] {
    MPI_Datatype type = deepest(MPI_INT);
    const int next = (rank + 1) % size;
    Ints got(spread.size());
    OK(MPI_Sendrecv(spread.data(), 1, type, next, 0, got.data(), 1, type, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                    &status));
    EXPECT_EQ(got, spread);
    OK(MPI_Allreduce(MPI_IN_PLACE, got.data(), 1, type, MPI_MAX, MPI_COMM_WORLD));
    EXPECT_EQ(got, spread);

    Ints memory(spread.size()), fetched(elements);
    MPI_Win window = MPI_WIN_NULL;
    OK(MPI_Win_create(memory.data(), 4 * std::ssize(memory), 4, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
    OK(MPI_Win_fence(0, window));
    OK(MPI_Put(spread.data(), 1, type, next, 0, 1, type, window));
    OK(MPI_Win_fence(0, window));
    OK(MPI_Get_accumulate(spread.data(), 1, type, fetched.data(), elements, MPI_INT, next, 0, 1, type,
                          MPI_BXOR, window));
    MPI_Type_free(&type);
    OK(MPI_Win_fence(0, window));
    EXPECT_EQ(fetched, packed);
    EXPECT_EQ(memory, Ints(spread.size()));
    OK(MPI_Win_free(&window));
  });
}

// Each constructor in turn, around a type that is long enough for every protocol's long messages.
TEST_F(DeepTypes, OfEveryConstructorInLongMessages) {
  on_small_stack([&] {
    constexpr int count = 100000;
    const int one = 1, zero = 0, none = MPI_DISTRIBUTE_NONE, any = MPI_DISTRIBUTE_DFLT_DARG;
    const MPI_Aint start = 0;
    MPI_Datatype type = MPI_DATATYPE_NULL, old = MPI_DATATYPE_NULL;
    const std::function<int()> constructors[]{
        [&] { return MPI_Type_dup(old, &type); },
        [&] { return MPI_Type_contiguous(1, old, &type); },
        [&] { return MPI_Type_vector(1, 1, 2, old, &type); },
        [&] { return MPI_Type_create_hvector(1, 1, 2, old, &type); },
        [&] { return MPI_Type_indexed(1, &one, &zero, old, &type); },
        [&] { return MPI_Type_create_hindexed(1, &one, &start, old, &type); },
        [&] { return MPI_Type_create_indexed_block(1, 1, &zero, old, &type); },
        [&] { return MPI_Type_create_hindexed_block(1, 1, &start, old, &type); },
        [&] { return MPI_Type_create_struct(1, &one, &start, &old, &type); },
        [&] { return MPI_Type_create_resized(old, 0, 8 * count, &type); },
        [&] { return MPI_Type_create_subarray(1, &one, &one, &zero, MPI_ORDER_C, old, &type); },
        [&] { return MPI_Type_create_darray(1, 0, 1, &one, &none, &any, &one, MPI_ORDER_C, old, &type); }};
    OK(MPI_Type_vector(count, 1, 2, MPI_INT, &type));
    for (int level = 2; level <= depth; ++level) {
      old = type;
      OK(constructors[level % std::size(constructors)]());
      OK(MPI_Type_free(&old));
    }
    OK(view(0, MPI_INT, type = committed(type), "external32"));
    MPI_Offset last = 0;
    OK(MPI_File_get_byte_offset(file, count - 1, &last));
    EXPECT_EQ(last, 8 * (count - 1));

    Ints expected(2 * count);
    for (int i = 0; i < count; ++i) expected[2 * i] = i;
    Ints data = rank == 0 ? expected : Ints(2 * count), got(2 * count);
    OK(MPI_Bcast(data.data(), 1, type, 0, MPI_COMM_WORLD));
    OK(MPI_Sendrecv_replace(data.data(), 1, type, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                            &status));
    OK(MPI_Scan(data.data(), got.data(), 1, type, MPI_MAX, MPI_COMM_WORLD));
    EXPECT_TRUE(got == expected);
    OK(MPI_Type_free(&type));
    OK(MPI_File_close(&file));
  });
}

// Strides are walked by recursion, and this type has nearly as many inside each other as 64 bits allow.
TEST_F(DeepTypes, WithStridesBetweenTheLists) {
  on_small_stack([&] {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_dup(MPI_CHAR, &type);
    MPI_Aint lb = 0, extent = 1;
    for (int level = 1; level < depth; ++level) {
      MPI_Datatype old = type;
      const int lengths[]{1, 1};
      const MPI_Aint displacements[]{0, extent + 1};
      const MPI_Datatype types[]{old, MPI_CHAR};
      OK(level % 40 == 0 ? MPI_Type_create_hvector(2, 1, extent + 1, old, &type)
                         : MPI_Type_create_struct(2, lengths, displacements, types, &type));
      MPI_Type_free(&old);
      MPI_Type_get_extent(type, &lb, &extent);
    }
    std::vector<MPIX_Iov> runs(500);
    MPI_Count listed = 0;
    OK(MPIX_Type_iov(type = committed(type), 0, runs.data(), 500, &listed));
    ASSERT_EQ(listed, 500);
    for (int i = 0; i < listed; ++i) ASSERT_EQ(reinterpret_cast<MPI_Aint>(runs[i].iov_base), 2 * i);
    OK(MPI_Type_free(&type));
  });
}

// Written out, this type would have 2^40 parts.
TEST_F(DeepTypes, SharedPartsAreExaminedOnce) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_dup(MPI_INT, &type);
  MPI_Aint lb = 0, extent = 4;
  for (int level = 0; level < 40; ++level) {
    MPI_Datatype old = type;
    const int lengths[]{1, 1, 1};
    const MPI_Aint displacements[]{0, extent + 4, extent + 12};
    const MPI_Datatype types[]{old, MPI_UNSIGNED, old};
    OK(MPI_Type_create_struct(3, lengths, displacements, types, &type));
    MPI_Type_free(&old);
    MPI_Type_get_extent(type, &lb, &extent);
  }
  OK(view(0, MPI_INT, type = committed(type), "external32"));
  MPI_Aint in_file = 0;
  OK(MPI_File_get_type_extent(file, type, &in_file));
  EXPECT_EQ(in_file, extent);
  MPI_Type_free(&type);
}

}  // namespace
