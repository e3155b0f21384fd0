// Buffers in a kind of memory whose addresses are PROT_NONE, and whose bytes lie in a second mapping. Any
// path that touches such a buffer without going through its kind crashes, or fails in a system call.
#include "memory/kind.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "support/mpi_test.hpp"

namespace {

using vb::memory::ReduceOp;
using vb::memory::Scalar;
using Ints = std::vector<int>;

class GuardedMemory final : public vb::memory::MemoryKind {
 public:
  GuardedMemory() { vb::memory::register_kind(*this); }

  std::string_view name() const noexcept override { return "test:guarded"; }
  bool owns(const void* address) const noexcept override { return offset_of(address) < capacity; }
  void copy_to_host(void* host, const void* from, std::size_t size) const noexcept override {
    std::memcpy(host, backing(from), size);
  }
  void copy_from_host(void* to, const void* host, std::size_t size) const noexcept override {
    std::memcpy(backing(to), host, size);
  }
  void copy_within(void* to, const void* from, std::size_t size) const noexcept override {
    std::memcpy(backing(to), backing(from), size);
    copied_within += size;
  }
  // It can only add ints, so that other reductions show the fallback to the host.
  bool reduce(ReduceOp op, Scalar type, const void* in, void* inout,
              std::size_t count) const noexcept override {
    if (op != ReduceOp::sum || type.format != Scalar::Format::signed_integer || type.size != sizeof(int))
      return false;
    for (std::size_t i = 0; i < count; ++i) backing(inout)[i] += backing(in)[i];
    reduced += count;
    return true;
  }

  int* allocate(std::size_t count) {
    int* first = addresses_ + used_;
    used_ += count;
    EXPECT_LE(used_ * sizeof(int), capacity);
    return first;
  }
  void free_all() { used_ = 0; }

  mutable std::atomic<std::size_t> copied_within{0}, reduced{0};

 private:
  static constexpr std::size_t capacity = 64 << 20;
  static int* map(int protection) {
    return static_cast<int*>(mmap(nullptr, capacity, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }
  std::size_t offset_of(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(addresses_);
  }
  int* backing(const void* address) const {
    return reinterpret_cast<int*>(reinterpret_cast<std::byte*>(bytes_) + offset_of(address));
  }

  int* addresses_ = map(PROT_NONE);
  int* bytes_ = map(PROT_READ | PROT_WRITE);
  std::size_t used_ = 0;
};

GuardedMemory& guarded() {
  static auto& kind = *new GuardedMemory;
  return kind;
}

Ints ramp(int count, int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

int* upload(const Ints& values) {
  int* array = guarded().allocate(values.size());
  guarded().copy_from_host(array, values.data(), values.size() * sizeof(int));
  return array;
}

Ints download(const int* array, int count) {
  Ints values(count);
  guarded().copy_to_host(values.data(), array, values.size() * sizeof(int));
  return values;
}

// Enough for an eager message, one in fragments and a rendezvous.
constexpr std::array counts{1, 100, 3'000, 150'000};

struct Kinds : testing::Test {
  void SetUp() override { guarded().free_all(); }
  const int rank = rank_in(), ranks = size_of();
  const int right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks;
};

TEST_F(Kinds, AnAddressHasTheKindThatOwnsIt) {
  const int host = 0;
  EXPECT_EQ(vb::memory::kind_of(upload({1})), &guarded());
  EXPECT_EQ(vb::memory::kind_of(&host), nullptr);
}

TEST_F(Kinds, MessagesGoFromEitherMemoryToEither) {
  for (const int count : counts) {
    for (const int sides : {0, 1, 2, 3}) {
      const Ints mine = ramp(count, rank + sides);
      Ints host(count);
      const int* from = (sides & 1) != 0 ? upload(mine) : mine.data();
      int* to = (sides & 2) != 0 ? upload(host) : host.data();
      MPI_Request request = MPI_REQUEST_NULL;
      OK(MPI_Isend(from, count, MPI_INT, right, 0, MPI_COMM_WORLD, &request));
      OK(MPI_Recv(to, count, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
      OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
      EXPECT_EQ(to == host.data() ? host : download(to, count), ramp(count, left + sides));
    }
  }
}

// The longer blocks would be registered for RDMA in host memory.
TEST_F(Kinds, ADerivedTypeLeavesItsGapsAlone) {
  for (const int block : {3, 4096}) {
    const int span = 40 * block;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    OK(MPI_Type_vector(20, block, 2 * block, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    int* to = upload(Ints(span, -1));
    OK(MPI_Sendrecv(upload(ramp(span, rank)), 1, type, right, 0, to, 1, type, left, 0, MPI_COMM_WORLD,
                    MPI_STATUS_IGNORE));
    Ints expected = ramp(span, left);
    for (int at = block; at < span; at += 2 * block) std::fill_n(&expected[at], block, -1);
    EXPECT_EQ(download(to, span), expected);
    OK(MPI_Type_free(&type));
  }
}

TEST_F(Kinds, PackingCopiesWithinTheKind) {
  MPI_Datatype evens = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(3, 1, 2, MPI_INT, &evens));
  OK(MPI_Type_commit(&evens));
  int* packed = upload(Ints(3));
  const std::size_t before = guarded().copied_within;
  int position = 0;
  OK(MPI_Pack(upload(ramp(6, 10)), 1, evens, packed, 12, &position, MPI_COMM_WORLD));
  EXPECT_EQ(guarded().copied_within - before, 12U);
  Ints host(5);
  position = 0;
  OK(MPI_Unpack(packed, 12, &position, host.data(), 1, evens, MPI_COMM_WORLD));
  EXPECT_EQ(host, (Ints{10, 0, 12, 0, 14}));
  OK(MPI_Type_free(&evens));
}

TEST_F(Kinds, AbsoluteAddressesHaveTheirKindToo) {
  MPI_Aint address = 0;
  OK(MPI_Get_address(upload({7, 8}), &address));
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_create_hindexed_block(1, 2, &address, MPI_INT, &type));
  OK(MPI_Type_commit(&type));
  Ints host(2);
  int position = 0;
  OK(MPI_Pack(MPI_BOTTOM, 1, type, host.data(), 8, &position, MPI_COMM_WORLD));
  EXPECT_EQ(host, (Ints{7, 8}));
  OK(MPI_Type_free(&type));
}

TEST_F(Kinds, Bcast) {
  for (const int count : counts) {
    int* data = upload(ramp(count, rank));
    OK(MPI_Bcast(data, count, MPI_INT, ranks - 1, MPI_COMM_WORLD));
    EXPECT_EQ(download(data, count), ramp(count, ranks - 1));
  }
}

TEST_F(Kinds, AllreduceBlockingAndInPlace) {
  for (const int count : counts) {
    int* mine = upload(ramp(count, rank));
    int* result = upload(Ints(count));
    OK(MPI_Allreduce(mine, result, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    EXPECT_EQ(download(result, count), ramp(count, ranks - 1));
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Iallreduce(MPI_IN_PLACE, mine, count, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(download(mine, count), ramp(count, 0));
  }
}

TEST_F(Kinds, AlltoallAndAllgather) {
  for (const int count : counts) {
    int* all = upload(ramp(count * ranks, 0));
    OK(MPI_Alltoall(upload(ramp(count * ranks, rank)), count, MPI_INT, all, count, MPI_INT, MPI_COMM_WORLD));
    const auto block = [&](int from) { return download(all + std::ptrdiff_t{from} * count, count); };
    for (int from = 0; from < ranks; ++from) EXPECT_EQ(block(from), ramp(count, from + rank * count));
    OK(MPI_Allgather(upload(ramp(count, -rank)), count, MPI_INT, all, count, MPI_INT, MPI_COMM_WORLD));
    for (int from = 0; from < ranks; ++from) EXPECT_EQ(block(from), ramp(count, -from));
  }
}

TEST_F(Kinds, ReduceLocalUsesTheKindWhereItCan) {
  const int* in = upload({1, 20, 3});
  int* inout = upload({10, 2, 30});
  const std::size_t before = guarded().reduced;
  OK(MPI_Reduce_local(in, inout, 3, MPI_INT, MPI_SUM));
  EXPECT_EQ(download(inout, 3), (Ints{11, 22, 33}));
  EXPECT_EQ(guarded().reduced - before, 3U);

  OK(MPI_Reduce_local(in, inout, 3, MPI_INT, MPI_PROD));
  EXPECT_EQ(download(inout, 3), (Ints{11, 440, 99}));
  Ints host{5, 5, 5};
  OK(MPI_Reduce_local(in, host.data(), 3, MPI_INT, MPI_SUM));
  EXPECT_EQ(host, (Ints{6, 25, 8}));
  EXPECT_EQ(guarded().reduced - before, 3U);
}

TEST_F(Kinds, AUsersOperationGetsHostCopies) {
  const auto subtract = [](void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
    for (int i = 0; i < *count; ++i) static_cast<int*>(inout)[i] -= static_cast<int*>(in)[i];
  };
  MPI_Op op = MPI_OP_NULL;
  OK(MPI_Op_create(subtract, 0, &op));
  int* inout = upload({10, 20});
  OK(MPI_Reduce_local(upload({1, 2}), inout, 2, MPI_INT, op));
  EXPECT_EQ(download(inout, 2), (Ints{9, 18}));
  OK(MPI_Op_free(&op));
}

TEST_F(Kinds, TheOriginOfOneSidedCalls) {
  constexpr MPI_Aint bytes = counts.back() * sizeof(int);
  for (const bool allocated : {true, false}) {
    Ints own(counts.back());
    int* exposed = own.data();
    MPI_Win win = MPI_WIN_NULL;
    OK(allocated ? MPI_Win_allocate(bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                                    static_cast<void*>(&exposed), &win)
                 : MPI_Win_create(exposed, bytes, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    for (const int count : counts) {
      OK(MPI_Win_fence(0, win));
      OK(MPI_Put(upload(ramp(count, rank)), count, MPI_INT, right, 0, count, MPI_INT, win));
      OK(MPI_Win_fence(0, win));
      EXPECT_EQ(Ints(exposed, exposed + count), ramp(count, left));
      OK(MPI_Win_fence(0, win));
      int* old = upload(Ints(count));
      OK(MPI_Get_accumulate(upload(Ints(count, 5)), count, MPI_INT, old, count, MPI_INT, right, 0, count,
                            MPI_INT, MPI_SUM, win));
      OK(MPI_Win_fence(0, win));
      EXPECT_EQ(download(old, count), ramp(count, rank));
      OK(MPI_Get(old, count, MPI_INT, right, 0, count, MPI_INT, win));
      OK(MPI_Win_fence(0, win));
      EXPECT_EQ(download(old, count), ramp(count, rank + 5));
    }
    OK(MPI_Win_free(&win));
  }
}

TEST_F(Kinds, CallsThatNeedHostMemoryRefuseIt) {
  int* array = upload(Ints(1024));
  MPI_Win win = MPI_WIN_NULL;
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Win_create(array, 4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Comm_attach_buffer(MPI_COMM_WORLD, array, 4096));

  int exposed = 0, old = 0;
  OK(MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
  OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
  OK(MPI_Win_fence(0, win));
  const int code = MPI_Fetch_and_op(array, &old, MPI_INT, right, 0, MPI_SUM, win);
  FAILS_WITH(MPI_ERR_BUFFER, code);
  EXPECT_NE(message_of(code).find("test:guarded"), std::string::npos);
  OK(MPI_Win_fence(0, win));
  OK(MPI_Win_free(&win));
}

// Each rank has every `ranks`th int of the file, so that the collective calls aggregate.
TEST_F(Kinds, Files) {
  constexpr int count = 1000;
  int job = getpid();
  OK(MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD));
  const std::string name = testing::TempDir() + "verbena-kind-" + std::to_string(job);
  MPI_File file = MPI_FILE_NULL;
  OK(MPI_File_open(MPI_COMM_WORLD, name.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                   MPI_INFO_NULL, &file));
  MPI_Datatype filetype = MPI_DATATYPE_NULL;
  OK(MPI_Type_create_resized(MPI_INT, 0, MPI_Aint{4} * ranks, &filetype));
  OK(MPI_Type_commit(&filetype));
  int first = rank;
  for (const char* datarep : {"native", "external32"}) {
    OK(MPI_File_set_view(file, MPI_Offset{4} * rank, MPI_INT, filetype, datarep, MPI_INFO_NULL));
    for (const bool collective : {false, true}) {
      const Ints values = ramp(count, first += 100);
      int* back = upload(Ints(count));
      OK((collective ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, upload(values), count, MPI_INT,
                                                                  MPI_STATUS_IGNORE));
      OK(MPI_File_sync(file));
      OK((collective ? MPI_File_read_at_all : MPI_File_read_at)(file, 0, back, count, MPI_INT,
                                                                MPI_STATUS_IGNORE));
      EXPECT_EQ(download(back, count), values);
    }
  }
  OK(MPI_Type_free(&filetype));
  OK(MPI_File_close(&file));
}

}  // namespace
