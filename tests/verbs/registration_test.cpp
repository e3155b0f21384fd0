// When and how often the buffers of long messages from rank 0 to rank 1 are registered.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

#include "base/descriptor.hpp"
#include "base/format.hpp"
#include "base/setting.hpp"
#include "memory/shared_blocks.hpp"
#include "support/mpi_test.hpp"
#include "verbs/mapping.hpp"

namespace {

// Sees each registration of the library's before the adapter does, and refuses it by returning false.
std::function<bool(const char* address, std::size_t length, unsigned access)> on_registration;

}  // namespace

extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                                    unsigned access) {
  static const auto next =
      reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  if (!on_registration || on_registration(static_cast<char*>(addr), length, access))
    return next(pd, addr, length, iova, access);
  errno = EFAULT;
  return nullptr;
}

namespace {

constexpr int size = 64 << 10;

class With {
 public:
  With(std::string_view name, std::string_view value)
      : setting_(**std::ranges::find(vb::Setting::all(), name, &vb::Setting::name)),
        before_(setting_.value_text()) {
    EXPECT_TRUE(setting_.parse(value));
  }
  ~With() { setting_.parse(before_); }

 private:
  vb::Setting& setting_;
  const std::string before_;
};

// Each byte depends on its place, so that a misplaced chunk shows.
void fill(char* data, std::size_t length, int seed) {
  std::memset(data, rank_in() == 0 ? seed : 0, length);
  for (std::size_t at = 0; at < length && rank_in() == 0; at += 1021)
    data[at] = static_cast<char>(seed + at / 1021);
}

bool holds(const char* data, std::size_t length, int seed) {
  for (std::size_t at = 0; at < length; at += 1021) {
    if (data[at] != static_cast<char>(seed + at / 1021)) return false;
  }
  return (length - 1) % 1021 == 0 || data[length - 1] == static_cast<char>(seed);
}

// Returns the bytes that rank 1 has read by RDMA, on both ranks.
std::uint64_t send(char* data, std::size_t length, int seed) {
  const Tally read("zero_copy_bytes");
  fill(data, length, seed);
  const int count = static_cast<int>(length);
  EXPECT_EQ(rank_in() == 0 ? MPI_Send(data, count, MPI_BYTE, 1, 0, MPI_COMM_WORLD)
                           : MPI_Recv(data, count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
            MPI_SUCCESS);
  EXPECT_TRUE(holds(data, length, seed)) << "rank " << rank_in() << ", seed " << seed;
  std::uint64_t bytes = read();
  MPI_Bcast(&bytes, 1, MPI_UINT64_T, 1, MPI_COMM_WORLD);
  return bytes;
}

MPI_Request persistent(void* data, int count, MPI_Datatype type = MPI_BYTE) {
  MPI_Request request = MPI_REQUEST_NULL;
  rank_in() == 0 ? MPI_Send_init(data, count, type, 1, 0, MPI_COMM_WORLD, &request)
                 : MPI_Recv_init(data, count, type, 0, 0, MPI_COMM_WORLD, &request);
  return request;
}

void run(MPI_Request& request, char* data, int seed) {
  fill(data, size, seed);
  OK(MPI_Start(&request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_TRUE(holds(data, size, seed)) << "rank " << rank_in() << ", seed " << seed;
}

bool eventually(const std::function<bool()>& condition) {
  for (int naps = 0; naps < 3000 && !condition(); ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return condition();
}

TEST(LongLived, ABlockOfAllocMemIsRegisteredOnceUntilItsPagesLeave) {
  MPI_Info aligned = MPI_INFO_NULL;
  OK(MPI_Info_create(&aligned));
  OK(MPI_Info_set(aligned, "mpi_minimum_memory_alignment", "4096"));
  const std::array<void (*)(char*), 3> changes{
      [](char* data) { EXPECT_EQ(madvise(data + 4096, 4096, MADV_DONTNEED), 0); },
      [](char* data) { Mapping::map(data, 4096, MAP_PRIVATE | MAP_FIXED); },
      [](char* data) {
        munmap(data, 4096);
        Mapping::map(data, 4096, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
      }};
  for (std::size_t turn = 0; turn < 2 * changes.size(); ++turn) {
    const bool is_shared = turn >= changes.size();
    const With kind("shm_alloc_mem", is_shared ? "on" : "off");
    const auto change = changes[turn % changes.size()];
    char* data = nullptr;
    OK(MPI_Alloc_mem(MPI_Aint{4} * size, aligned, &data));
    EXPECT_EQ(static_cast<bool>(vb::memory::find_shared_block({reinterpret_cast<std::byte*>(data), 1})),
              is_shared);
    EXPECT_EQ(send(data, 4 * size, 1), 4U * size);
    const Tally registrations("verbs_registrations");
    for (int i = 0; i < 3; ++i) EXPECT_EQ(send(data + i * size + i, size, 2 + i), size);
    EXPECT_EQ(registrations(), 0U);
    change(data);
    EXPECT_EQ(send(data, size, 5), size);
    EXPECT_EQ(registrations(), 1U);
    OK(MPI_Free_mem(data));
  }
  OK(MPI_Info_free(&aligned));
}

// The C library unmaps a block of this size by itself, past any hook.
TEST(LongLived, ABlockOfAllocMemIsForgottenWhenItIsFreed) {
  const With whole_blocks_do_not_fit("registration_cache_size", "1M");
  for (int seed = 1; seed < 4; ++seed) {
    char* data = nullptr;
    OK(MPI_Alloc_mem(40 << 20, MPI_INFO_NULL, &data));
    const Tally registrations("verbs_registrations");
    for (int i = 0; i < 2; ++i) EXPECT_EQ(send(data, size, seed), size);
    EXPECT_EQ(registrations(), 1U);
    OK(MPI_Free_mem(data));
  }
}

// Without userfaultfd, a page fault between two starts costs a registration, and the first rounds have some.
void expect_few_registrations(const std::function<void(int)>& round, unsigned most = 4) {
  constexpr int rounds = 20;
  const Tally registrations("verbs_registrations"), read("zero_copy_bytes");
  for (int seed = 1; seed <= rounds; ++seed) round(seed);
  EXPECT_LE(registrations(), most);
  EXPECT_GE(read(), rank_in() == 1 ? rounds * size / 2 : 0);
}

TEST(LongLived, APersistentRequestIsNotRegisteredForEachStart) {
  // Memory that could not be cached has lain at its address.
  const Mapping memory(size, MAP_SHARED);
  MPI_Request request = persistent(memory.data, size);
  for (int seed = 1; seed < 5; ++seed) run(request, memory.data, seed);
  OK(MPI_Request_free(&request));
  Mapping::map(memory.data, size, MAP_PRIVATE | MAP_FIXED);
  request = persistent(memory.data, size);
  expect_few_registrations([&](int seed) { run(request, memory.data, seed); });
  OK(MPI_Request_free(&request));

  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(4, size / 8, size / 4, MPI_BYTE, &blocks));
  OK(MPI_Type_commit(&blocks));
  const Mapping gapped(size);
  request = persistent(gapped.data, 1, blocks);
  expect_few_registrations([&](int seed) {
    gapped.fill(rank_in() == 0 ? seed : 0);
    OK(MPI_Start(&request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_EQ(gapped.data[3 * size / 4], seed);
  });
  OK(MPI_Request_free(&request));
  OK(MPI_Type_free(&blocks));
}

TEST(LongLived, NorIsAPartitionedOrACollectiveOne) {
  const Mapping memory(size), other(size);
  MPI_Request request = MPI_REQUEST_NULL;
  rank_in() == 0
      ? MPI_Psend_init(memory.data, 2, size / 2, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request)
      : MPI_Precv_init(memory.data, 2, size / 2, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
  const auto partitioned = [&](int seed) {
    fill(memory.data, size, seed);
    OK(MPI_Start(&request));
    if (rank_in() == 0) MPI_Pready_range(0, 1, request);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_TRUE(holds(memory.data, size, seed));
  };
  expect_few_registrations(partitioned, 8);
  OK(MPI_Request_free(&request));
  OK(MPI_Bcast_init(other.data, size, MPI_BYTE, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request));
  expect_few_registrations([&](int seed) { run(request, other.data, seed); }, 10);
  OK(MPI_Request_free(&request));
}

// Each replacement follows a start that has hit the cache. New pages that nobody has touched cause no fault.
TEST(LongLived, APersistentRequestMovesThePagesThatAreThereNow) {
  for (const bool touched : {true, false}) {
    for (const auto& [name, replace] : replacements) {
      SCOPED_TRACE(name);
      const Mapping memory(size);
      MPI_Request request = persistent(memory.data, size);
      for (int seed = 1; seed < 3; ++seed) run(request, memory.data, seed);
      replace(memory);
      if (touched) fill(memory.data, size, 3);
      OK(MPI_Start(&request));
      OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
      std::array<std::size_t, 2> hashes{};
      hashes[rank_in()] = std::hash<std::string_view>()({memory.data, size});
      OK(MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, hashes.data(), sizeof hashes[0], MPI_BYTE, MPI_COMM_WORLD));
      EXPECT_EQ(hashes[0], hashes[1]);
      OK(MPI_Request_free(&request));
    }
  }
}

TEST(LongLived, ABlockOfAllocMemWithAGuardPageCanReceive) {
  constexpr int part = 1 << 20, page = 4096;
  char* block = nullptr;
  OK(MPI_Alloc_mem(3 * part, MPI_INFO_NULL, &block));
  char* guard = block + 2 * part - reinterpret_cast<std::uintptr_t>(block) % page;
  ASSERT_EQ(mprotect(guard, page, PROT_NONE), 0);
  EXPECT_EQ(send(block, part, 1), part);
  mprotect(guard, page, PROT_READ | PROT_WRITE);
  OK(MPI_Free_mem(block));
}

// The C library maps blocks this large. It moves the last into the place of the first, with no page fault.
TEST(LongLived, ReallocMayMovePagesOntoAFreedPersistentBuffer) {
  constexpr std::size_t whole = 40 << 20;
  std::array<char*, 3> blocks{};
  for (std::size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = static_cast<char*>(std::malloc(i == 2 ? whole - (1 << 20) : whole));
  const auto place = reinterpret_cast<std::uintptr_t>(blocks[0]);
  MPI_Request request = persistent(blocks[0], size);
  send(blocks[2], size, 1);
  for (int seed = 2; seed < 5; ++seed) run(request, blocks[0], seed);
  std::free(blocks[0]);
  blocks[2] = static_cast<char*>(std::realloc(blocks[2], whole));  // The second block is in its way.
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(blocks[2]), place);
  send(blocks[2], size, 5);
  OK(MPI_Request_free(&request));
  std::free(blocks[1]);
  std::free(blocks[2]);
}

TEST(Uncached, AMessageWithinTheEagerLimitIsCopied) {
  const With limit("eager_limit", "64K");
  const Mapping memory(size + 1);
  const Tally registrations("verbs_registrations");
  EXPECT_EQ(send(memory.data, size, 1), 0U);
  EXPECT_EQ(registrations(), 0U);
  EXPECT_EQ(send(memory.data, size + 1, 2), size + 1U);
}

bool ends(const Mapping& memory, const char* address, std::size_t length) {
  return address + length == memory.data + memory.size;
}

// One rank in turn may not register its last chunk before the first byte has arrived. The receive buffer is a
// file that both ranks map, so that the sender sees that too.
TEST(Uncached, TheFirstChunkArrivesBeforeTheLastIsRegistered) {
  const With chunk("registration_chunk_size", "64K");
  const Mapping source(4 * size + 3), destination(source.size);
  std::array<int, 2> file{getpid(), memfd_create("destination", 0)};
  ASSERT_EQ(ftruncate(file[1], static_cast<off_t>(source.size)), 0);
  const vb::Descriptor own(file[1]);
  OK(MPI_Bcast(file.data(), 2, MPI_INT, 1, MPI_COMM_WORLD));
  const vb::Descriptor shared(open(fmt::format("/proc/{}/fd/{}", file[0], file[1]).c_str(), O_RDWR));
  ASSERT_EQ(
      mmap(destination.data, source.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, shared.get(), 0),
      destination.data);
  const Mapping& memory = rank_in() == 0 ? source : destination;
  for (const int waiter : {0, 1}) {
    const char seed = static_cast<char>(1 + waiter);
    bool arrived_before = false;
    on_registration = [&](const char* address, std::size_t length, unsigned /*access*/) {
      if (rank_in() == waiter && ends(memory, address, length))
        arrived_before = eventually([&] { return std::atomic_ref(destination.data[0]).load() == seed; });
      return true;
    };
    EXPECT_EQ(send(memory.data, memory.size, seed), memory.size);
    on_registration = nullptr;
    EXPECT_EQ(arrived_before, rank_in() == waiter);
  }
}

TEST(Uncached, AMessageIsCopiedIfEitherRankCannotRegisterAChunk) {
  const With chunk("registration_chunk_size", "64K");
  const Mapping memory(3 * size + 1);
  for (const int refuser : {0, 1}) {
    on_registration = [&](const char* address, std::size_t length, unsigned /*access*/) {
      return rank_in() != refuser || !ends(memory, address, length);
    };
    EXPECT_EQ(send(memory.data, memory.size, 1 + refuser), 0U);
    on_registration = nullptr;
  }
}

TEST(Uncached, ChunksFillAShorterReceiveWithGaps) {
  const With chunk("registration_chunk_size", "16K");
  const Mapping memory(6 * size);
  constexpr int block = 5000, blocks = 33;
  fill(memory.data, memory.size, 1);
  if (rank_in() == 0) {
    OK(MPI_Send(memory.data, 3 * size + 7, MPI_BYTE, 1, 0, MPI_COMM_WORLD));
    return;
  }
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &type));
  OK(MPI_Type_commit(&type));
  const Tally read("zero_copy_bytes"), registrations("verbs_registrations");
  FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Recv(memory.data, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Type_free(&type));
  EXPECT_EQ(read(), block * blocks);
  EXPECT_EQ(registrations(), 11U);
  std::string packed;
  for (std::ptrdiff_t i = 0; i < blocks; ++i) packed.append(memory.data + 2 * i * block, block);
  EXPECT_TRUE(holds(packed.data(), packed.size(), 1));
}

TEST(Settings, TheRendezvousThresholdDecidesBetweenCopyingAndRdma) {
  const Mapping memory(size + 1);
  EXPECT_EQ(send(memory.data, 8192, 1), 0U);
  EXPECT_EQ(send(memory.data, 8193, 2), 8193U);
  const With threshold("rendezvous_threshold", "64K");
  EXPECT_EQ(send(memory.data, size, 3), 0U);
  EXPECT_EQ(send(memory.data, size + 1, 4), size + 1U);
}

TEST(Settings, RelaxedOrderingIsForMessageBuffersAlone) {
  const Mapping memory(size), exposed(size);
  std::array<int, 2> relaxed{};  // How many registrations were not, and how many were.
  on_registration = [&](const char* /*address*/, std::size_t /*length*/, unsigned access) {
    ++relaxed[(access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? 1 : 0];
    return true;
  };
  MPI_Win window = MPI_WIN_NULL;
  OK(MPI_Win_create(exposed.data, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
  EXPECT_GE(relaxed[0], 2);  // The window and its control words.
  EXPECT_EQ(relaxed[1], 0);
  EXPECT_EQ(send(memory.data, size, 1), size);
  EXPECT_EQ(relaxed[1], std::getenv("VERBENA_VERBS_RELAXED_ORDERING") != nullptr ? 1 : 0);
  on_registration = nullptr;
  OK(MPI_Win_free(&window));
}

}  // namespace
