// Every kind of operation moves the pages that lie at a buffer's address now, on any netmod. Rank 0 sends to
// rank 1.
#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <thread>

#include "support/mpi_test.hpp"
#include "verbs/mapping.hpp"

namespace {

constexpr int size = 64 << 10;

// A request that is made once for a buffer, or a call that is made each time.
struct Way {
  const char* name;
  void (*init)(char* data, MPI_Request* request);
  void (*call)(char* data);
};

// The tests share one window, since making one is slow in the lab.
struct Pages : testing::Test {
  static void SetUpTestSuite() {
    OK(MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window));
  }
  static void TearDownTestSuite() { OK(MPI_Win_free(&window)); }
  static inline char* base = nullptr;
  static inline MPI_Win window = MPI_WIN_NULL;
};

void through_window(char* data, bool puts) {
  std::memcpy(Pages::base, data, size);
  OK(MPI_Win_fence(0, Pages::window));
  if (puts && rank_in() == 0) MPI_Put(data, size, MPI_BYTE, 1, 0, size, MPI_BYTE, Pages::window);
  if (!puts && rank_in() == 1) MPI_Get(data, size, MPI_BYTE, 0, 0, size, MPI_BYTE, Pages::window);
  OK(MPI_Win_fence(0, Pages::window));
  if (puts) std::memcpy(data, Pages::base, size);
}

const std::array<Way, 9> ways{{
    {"Send_init",
     [](char* data, MPI_Request* request) {
       rank_in() == 0 ? MPI_Send_init(data, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, request)
                      : MPI_Recv_init(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, request);
     }},
    {"Psend_init",
     [](char* data, MPI_Request* request) {
       rank_in() == 0
           ? MPI_Psend_init(data, 2, size / 2, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, request)
           : MPI_Precv_init(data, 2, size / 2, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, request);
     }},
    {"Bcast_init",
     [](char* data, MPI_Request* request) {
       MPI_Bcast_init(data, size, MPI_BYTE, 0, MPI_COMM_WORLD, MPI_INFO_NULL, request);
     }},
    {"Allreduce_init",
     [](char* data, MPI_Request* request) {
       MPI_Allreduce_init(MPI_IN_PLACE, data, size, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD, MPI_INFO_NULL,
                          request);
     }},
    {"Allgatherv_init",
     [](char* data, MPI_Request* request) {
       static constexpr std::array counts{size, 0}, places{0, size};
       MPI_Allgatherv_init(MPI_IN_PLACE, 0, MPI_BYTE, data, counts.data(), places.data(), MPI_BYTE,
                           MPI_COMM_WORLD, MPI_INFO_NULL, request);
     }},
    {"Bcast", nullptr, [](char* data) { MPI_Bcast(data, size, MPI_BYTE, 0, MPI_COMM_WORLD); }},
    {"Ibcast", nullptr,
     [](char* data) {
       MPI_Request request = MPI_REQUEST_NULL;
       MPI_Ibcast(data, size, MPI_BYTE, 0, MPI_COMM_WORLD, &request);
       MPI_Wait(&request, MPI_STATUS_IGNORE);
     }},
    {"Put", nullptr, [](char* data) { through_window(data, true); }},
    {"Get", nullptr, [](char* data) { through_window(data, false); }},
}};

// Runs each way before and after `replace`, on memory that `prepare` has set up.
void try_all_ways(const std::function<void(const Mapping&)>& replace,
                  const std::function<void(const Mapping&)>& prepare = {}) {
  for (const Way& way : ways) {
    const Mapping memory(size);
    if (prepare) prepare(memory);
    MPI_Request request = MPI_REQUEST_NULL;
    if (way.init != nullptr) way.init(memory.data, &request);
    for (const int value : {1, 2}) {
      if (value == 2) replace(memory);
      memory.fill(rank_in() == 0 ? value : 0);
      if (way.init == nullptr) {
        way.call(memory.data);
      } else {
        OK(MPI_Start(&request));
        if (way.name == std::string_view("Psend_init") && rank_in() == 0) MPI_Pready_range(0, 1, request);
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
      }
      EXPECT_TRUE(memory.holds(value)) << way.name << " on rank " << rank_in() << ", value " << value;
    }
    if (way.init != nullptr) MPI_Request_free(&request);
  }
}

TEST_F(Pages, MayBeReplacedBetweenOperations) {
  for (const auto& [name, replace] : replacements) {
    SCOPED_TRACE(name);
    try_all_ways(replace);
  }
}

TEST_F(Pages, MayGiveWayToASharedSegment) {
  try_all_ways([](const Mapping& memory) { attach_segment(memory, shmat); });
  try_all_ways([](const Mapping& memory) { attach_segment(memory, bare_shmat); });
}

TEST_F(Pages, MayBeCutOutOfAFile) {
  const int file = memfd_create("pages", 0);
  ASSERT_EQ(ftruncate(file, size), 0);
  for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    const auto map = [&](const Mapping& memory) {
      EXPECT_EQ(mmap(memory.data, size, PROT_READ | PROT_WRITE, sharing | MAP_FIXED, file, 0), memory.data);
    };
    try_all_ways(
        [&](const Mapping&) { fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size); }, map);
    try_all_ways([&](const Mapping&) { EXPECT_EQ(ftruncate(file, 0) + ftruncate(file, size), 0); }, map);
  }
  close(file);
}

TEST_F(Pages, OfAWindowMayBeDroppedBetweenEpochs) {
  const int other = 1 - rank_in();
  for (const int flavor : {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_DYNAMIC, MPI_WIN_FLAVOR_ALLOCATE}) {
    const Mapping memory(size), origin(size);
    char* base = memory.data;
    std::array<MPI_Aint, 2> places{};
    MPI_Win win = MPI_WIN_NULL;
    if (flavor == MPI_WIN_FLAVOR_CREATE) MPI_Win_create(base, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE)
      MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    if (flavor == MPI_WIN_FLAVOR_DYNAMIC) {
      MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
      MPI_Win_attach(win, base, size);
      MPI_Allgather(&base, 1, MPI_AINT, places.data(), 1, MPI_AINT, MPI_COMM_WORLD);
    }
    const int advice = flavor == MPI_WIN_FLAVOR_ALLOCATE ? MADV_REMOVE : MADV_DONTNEED;
    for (const int value : {1, 2}) {
      EXPECT_EQ(value == 1 ? madvise(base, size, advice) : syscall(SYS_madvise, base, size, advice), 0);
      EXPECT_EQ(std::count(base, base + size, 0), size);
      std::memset(base, value, size);
      OK(MPI_Win_fence(0, win));
      OK(MPI_Get(origin.data, size, MPI_BYTE, other, places[other], size, MPI_BYTE, win));
      OK(MPI_Win_fence(0, win));
      EXPECT_TRUE(origin.holds(value)) << "flavor " << flavor << ", value " << value;
    }
    OK(MPI_Win_free(&win));
  }
}

// UCC brings a UCX of its own, whatever the netmod.
TEST(Ucc, PagesMayBeReplacedBetweenBroadcasts) {
  const Tally operations("ucc_operations");
  for (const auto& [name, replace] : replacements) {
    const Mapping memory(size);
    for (const int value : {1, 2}) {
      if (value == 2) replace(memory);
      memory.fill(rank_in() == 0 ? value : 0);
      OK(MPI_Bcast(memory.data, size, MPI_BYTE, 0, MPI_COMM_WORLD));
      EXPECT_TRUE(memory.holds(value)) << name;
    }
  }
  EXPECT_EQ(operations(), 2 * replacements.size());
}

std::size_t pinned_kib() {
  std::ifstream status("/proc/self/status");
  std::size_t kib = 0;
  for (std::string word; status >> word && word != "VmPin:";) continue;
  status >> kib;
  return kib;
}

void send(void* data, int bytes) {
  OK(rank_in() == 0 ? MPI_Send(data, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD)
                    : MPI_Recv(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

TEST_F(Pages, AreUnpinnedOnceFreedWithNoCallToMpi) {
  constexpr int bytes = 4 << 20;
  const std::array<void (*)(const Mapping&), 2> ways_to_free{
      [](const Mapping& m) { Mapping::map(m.data, m.size, MAP_PRIVATE | MAP_FIXED); },
      [](const Mapping& m) { madvise(m.data, m.size, MADV_DONTNEED); }};
  for (const auto free : ways_to_free) {
    const Mapping memory(bytes);
    send(memory.data, size);
    const std::size_t most = pinned_kib() + bytes / 1024 / 2;
    MPI_Request inactive = MPI_REQUEST_NULL;
    OK(MPI_Bcast_init(memory.data, bytes, MPI_BYTE, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &inactive));
    send(memory.data, bytes);
    free(memory);
    for (int naps = 0; pinned_kib() > most && naps < 1000; ++naps)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_LE(pinned_kib(), most);
    OK(MPI_Request_free(&inactive));
  }
}

}  // namespace
