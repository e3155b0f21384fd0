// Making windows, what they report, attached memory, and bad arguments.
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "windows.hpp"

namespace {

std::string hint(MPI_Win win, const char* key) {
  MPI_Info info = MPI_INFO_NULL;
  std::array<char, 64> value{};
  int length = value.size(), found = 0;
  MPI_Win_get_info(win, &info);
  MPI_Info_get_string(info, key, &length, value.data(), &found);
  MPI_Info_free(&info);
  return value.data();
}

template <class T>
T* attribute(MPI_Win win, int key) {
  T* value = nullptr;
  int found = 0;
  MPI_Win_get_attr(win, key, &value, &found);
  EXPECT_TRUE(found);
  return value;
}

TEST(Window, AttributesAndGroup) {
  std::array<double, 5> memory{};
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create_c(memory.data(), 40, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
  EXPECT_EQ(attribute<double>(win, MPI_WIN_BASE), memory.data());
  EXPECT_EQ(*attribute<MPI_Aint>(win, MPI_WIN_SIZE), 40);
  EXPECT_EQ(*attribute<int>(win, MPI_WIN_DISP_UNIT), 8);
  EXPECT_EQ(*attribute<int>(win, MPI_WIN_CREATE_FLAVOR), MPI_WIN_FLAVOR_CREATE);
  EXPECT_EQ(*attribute<int>(win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
  MPI_Group group = MPI_GROUP_NULL;
  int rank = -1;
  OK(MPI_Win_get_group(win, &group));
  OK(MPI_Win_free(&win));
  MPI_Group_rank(group, &rank);
  MPI_Group_free(&group);
  EXPECT_EQ(rank, rank_in());
  EXPECT_EQ(win, MPI_WIN_NULL);
}

TEST(Window, HintsAreAgreedAndSpelledPlainly) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Win win = MPI_WIN_NULL;
  void* base = nullptr;
  MPI_Info_create(&info);
  if (rank_in() == 0) MPI_Info_set(info, "verbena_accumulate_lock", " TRUE\r\n");
  if (rank_in() == size_of() - 1) MPI_Info_set(info, "verbena_adapter_only", "on");
  MPI_Info_set(info, "accumulate_ordering", "RAW, waw");
  OK(MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &base, &win));
  EXPECT_EQ(hint(win, "verbena_adapter_only"), "true");
  EXPECT_EQ(hint(win, "verbena_accumulate_lock"), "true");
  EXPECT_EQ(hint(win, "accumulate_ordering"), "raw,waw");
  MPI_Info_set(info, "verbena_accumulate_lock", "false");
  MPI_Info_set(info, "accumulate_ordering", "none");
  OK(MPI_Win_set_info(win, info));
  EXPECT_EQ(hint(win, "verbena_accumulate_lock"), "true");
  EXPECT_EQ(hint(win, "accumulate_ordering"), "none");
  OK(MPI_Win_free(&win));
  MPI_Info_free(&info);
}

TEST(Window, HintsThatCannotBeFollowedAreNamed) {
  const auto complaint = [](const char* key, const char* value, bool later) {
    alignas(64) std::array<char, 16> memory{};
    const Hint info(key, value);
    MPI_Win win = MPI_WIN_NULL;
    testing::internal::CaptureStderr();
    MPI_Win_create(&memory[8], 8, 1, later ? MPI_INFO_NULL : info, MPI_COMM_SELF, &win);
    if (later) MPI_Win_set_info(win, info);
    const bool named = testing::internal::GetCapturedStderr().find(key) != std::string::npos;
    EXPECT_EQ(hint(win, key) == value, !named) << key;
    MPI_Win_free(&win);
    return named;
  };
  EXPECT_TRUE(complaint("no_locks", "perhaps", false));
  EXPECT_TRUE(complaint("verbena_adapter_only", "perhaps", false));
  EXPECT_TRUE(complaint("verbena_adapter_only", "true", true));
  EXPECT_TRUE(complaint("same_size", "true", true));
  EXPECT_FALSE(complaint("same_size", "false", true));
  EXPECT_TRUE(complaint("verbena_acumulate_lock", "true", false));
  EXPECT_TRUE(complaint("mpi_minimum_memory_alignment", "3", false));
  EXPECT_TRUE(complaint("mpi_minimum_memory_alignment", "64", false));
  EXPECT_FALSE(complaint("mpi_minimum_memory_alignment", "8", false));
  EXPECT_TRUE(complaint("mpi_assert_memory_alloc_kinds", "cuda:device", false));
  EXPECT_FALSE(complaint("mpi_assert_memory_alloc_kinds", "system,mpi:alloc_mem", false));
}

TEST(Window, NoProcessStandsForTheLowestRankWithMemory) {
  std::array<char, 1024> memory{};
  const int me = rank_in(), first = size_of() > 2 ? 1 : 0;
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create(memory.data(), me < first ? 0 : 64 * (me + 1), me + 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                    &win));
  MPI_Aint size = -1;
  int unit = 0;
  char* base = nullptr;
  OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &base));
  EXPECT_EQ(std::tuple(size, unit, base == memory.data()),
            std::tuple(me == first ? 64 * (me + 1) : 0, first + 1, me == first));
  OK(MPI_Win_free(&win));
}

// Rank r has r ints, counted in units of its own.
TEST(Window, SizesAndUnitsAreTheTargets) {
  const int me = rank_in(), to = next_rank();
  int* base = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_allocate_c(4 * me, me % 2 == 0 ? 1 : 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Aint size = -1;
  int unit = 0;
  void* empty = &size;
  OK(MPI_Win_shared_query(win, 0, &size, &unit, &empty));
  EXPECT_EQ(std::tuple(size, unit, empty == nullptr), std::tuple(0, 1, true));
  const int step = to % 2 == 0 ? 4 : 1;
  OK(MPI_Win_fence(0, win));
  if (to != 0) {
    OK(MPI_Put(&to, 1, MPI_INT, to, (to - 1) * step, 1, MPI_INT, win));
  }
  FAILS_WITH(MPI_ERR_RMA_RANGE, MPI_Put(&to, 1, MPI_INT, to, to * step, 1, MPI_INT, win));
  OK(MPI_Put(nullptr, 0, MPI_INT, 0, 0, 0, MPI_INT, win));
  OK(MPI_Put(&to, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win));
  OK(MPI_Win_fence(0, win));
  if (me != 0) {
    EXPECT_EQ(base[me - 1], me);
  }
  OK(MPI_Win_free(&win));
}

TEST(Window, SharedSegmentsAreContiguous) {
  MPI_Win win = MPI_WIN_NULL;
  char *mine = nullptr, *first = nullptr, *theirs = nullptr;
  MPI_Aint size = 0;
  int unit = 0;
  OK(MPI_Win_allocate_shared_c(48, 8, MPI_INFO_NULL, MPI_COMM_SELF, &mine, &win));
  OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first));
  EXPECT_EQ(std::tuple(size, unit, first - mine), std::tuple(48, 8, 0));
  OK(MPI_Win_free(&win));
  if (!on_one_node()) {
    FAILS_WITH(MPI_ERR_RMA_SHARED, MPI_Win_allocate_shared(8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win));
    return;
  }
  if (size_of() < 3) return;
  const int me = rank_in();
  OK(MPI_Win_allocate_shared(me == 0 ? 0 : me == 1 ? 48 : 16, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win));
  OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, &first));
  EXPECT_EQ(std::tuple(size, unit), std::tuple(48, 8));
  EXPECT_EQ(mine - first, me < 2 ? 0 : 48 + 16 * (me - 2));
  MPI_Aint wide_unit = 0;
  OK(MPI_Win_shared_query_c(win, 2, &size, &wide_unit, &theirs));
  EXPECT_EQ(std::tuple(size, wide_unit, theirs - first), std::tuple(16, 8, 48));
  if (me == 2) *mine = 'x';
  OK(MPI_Win_fence(0, win));
  EXPECT_EQ(*theirs, 'x');
  OK(MPI_Win_free(&win));
}

TEST(Window, DisplacementsPassFourGiB) {
  if (over_verbs()) return;  // Registering would touch every page.
  const MPI_Aint far = MPI_Aint{5} << 30;
  if (sysconf(_SC_PHYS_PAGES) * getpagesize() < 2 * far) GTEST_SKIP() << "this machine may refuse the window";
  const TestWindow win(Flavor::allocated, rank_in() == 0 ? far + 8 : 0);
  const long value = 11;
  OK(MPI_Win_fence(0, win));
  OK(MPI_Accumulate(&value, 1, MPI_LONG, 0, far, 1, MPI_LONG, MPI_SUM, win));
  OK(MPI_Win_fence(0, win));
  if (rank_in() == 0) {
    EXPECT_EQ(*win.memory<long>(far), 11 * size_of());
  }
}

// An adapter cannot register read-only memory for remote writes. One such rank makes all use handlers.
TEST(Window, MemoryThatCannotBeRegistered) {
  auto* page =
      static_cast<int*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  *page = 50 + rank_in();
  if (rank_in() == 0) mprotect(page, 4096, PROT_READ);
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create(page, 4096, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
  const Tally handled("rma_handler_requests"), copied("shm_cross_memory_bytes");
  int value = 0;
  OK(MPI_Win_lock(MPI_LOCK_SHARED, next_rank(), 0, win));
  OK(MPI_Get(&value, 1, MPI_INT, next_rank(), 0, 1, MPI_INT, win));
  OK(MPI_Win_unlock(next_rank(), win));
  EXPECT_EQ(value, 50 + next_rank());
  // Over TCP, UCX registers anything.
  const char* netmods = std::getenv("VERBENA_NETMOD");
  const bool over_tcp = netmods != nullptr && std::string_view(netmods).ends_with("ucx");
  // Inside a node the kernel may have copied it instead.
  EXPECT_EQ(handled() + copied() > 0, size_of() > 1 && !over_tcp);
  OK(MPI_Win_free(&win));
  munmap(page, 4096);
}

TEST(Window, BadArguments) {
  MPI_Win made = MPI_WIN_NULL;
  void* base = nullptr;
  std::array<long, 4> data{};
  FAILS_WITH(MPI_ERR_SIZE, MPI_Win_create(data.data(), -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &made));
  FAILS_WITH(MPI_ERR_DISP, MPI_Win_create(data.data(), 8, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &made));
  FAILS_WITH(MPI_ERR_BASE, MPI_Win_create(nullptr, 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &made));
  FAILS_WITH(MPI_ERR_NO_MEM, MPI_Win_allocate(rank_in() == 0 ? INT64_MAX : 8, 1, MPI_INFO_NULL,
                                              MPI_COMM_WORLD, &base, &made));
  FAILS_WITH(MPI_ERR_WIN, MPI_Win_fence(0, MPI_WIN_NULL));

  const TestWindow win(Flavor::allocated, 32);
  long* const at = data.data();
  const Type pair(MPI_Type_contiguous, 2, MPI_INT);
  const Type mixed(MPI_Type_create_struct, 2, std::array{1, 1}.data(), std::array<MPI_Aint, 2>{0, 4}.data(),
                   std::array{MPI_INT, MPI_FLOAT}.data());
  FAILS_WITH(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, at, 8));
  FAILS_WITH(MPI_ERR_LOCKTYPE, MPI_Win_lock(0, 0, 0, win));
  FAILS_WITH(MPI_ERR_RANK, MPI_Win_lock(MPI_LOCK_SHARED, size_of(), 0, win));
  FAILS_WITH(MPI_ERR_ASSERT, MPI_Win_lock_all(1, win));
  OK(MPI_Win_lock_all(0, win));
  FAILS_WITH(MPI_ERR_RANK, MPI_Put(at, 1, MPI_INT, -7, 0, 1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Put(at, 1, MPI_INT, 0, 0, -1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Put(at, 2, MPI_INT, 0, 0, 1, MPI_INT, win));
  FAILS_WITH(MPI_ERR_TRUNCATE, MPI_Get(at, 1, MPI_INT, 0, 0, 2, MPI_INT, win));
  FAILS_WITH(MPI_ERR_OP, MPI_Accumulate(at, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, MPI_BAND, win));
  FAILS_WITH(MPI_ERR_OP, MPI_Accumulate(at, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_NO_OP, win));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Accumulate(at, 1, MPI_FLOAT, 0, 0, 1, MPI_INT, MPI_SUM, win));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Accumulate(at, 1, mixed, 0, 0, 1, mixed, MPI_REPLACE, win));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Fetch_and_op(at, at + 1, pair, 0, 0, MPI_SUM, win));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Compare_and_swap(at, at + 1, at + 2, MPI_DOUBLE, 0, 0, win));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Fetch_and_op(at, nullptr, MPI_INT, 0, 0, MPI_SUM, win));
  OK(MPI_Win_unlock_all(win));
}

TEST(Window, WhatTouchesNoElementNeedsNoBufferOrFittingOperation) {
  const TestWindow win(Flavor::allocated, 8);
  constexpr int nobody = MPI_PROC_NULL;
  std::array<MPI_Request, 2> requests{};
  OK(MPI_Win_lock_all(0, win));
  for (const MPI_Datatype type : {MPI_BYTE, MPI_INT64_T}) {
    OK(MPI_Fetch_and_op(nullptr, nullptr, type, nobody, 0, MPI_SUM, win));
    OK(MPI_Compare_and_swap(nullptr, nullptr, nullptr, type, nobody, 0, win));
    OK(MPIX_Rfetch_and_op(nullptr, nullptr, type, nobody, 0, MPI_SUM, win, requests.data()));
    OK(MPIX_Rcompare_and_swap(nullptr, nullptr, nullptr, type, nobody, 0, win, &requests[1]));
    OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
    for (const auto& [rank, count] : {std::pair{nobody, 1}, {nobody, 0}, {next_rank(), 0}}) {
      OK(MPI_Accumulate(nullptr, count, type, rank, 0, count, type, MPI_SUM, win));
      OK(MPI_Get_accumulate(nullptr, count, type, nullptr, count, type, rank, 0, count, type, MPI_SUM, win));
      OK(MPI_Raccumulate(nullptr, count, type, rank, 0, count, type, MPI_SUM, win, requests.data()));
      OK(MPI_Rget_accumulate(nullptr, count, type, nullptr, count, type, rank, 0, count, type, MPI_SUM, win,
                             &requests[1]));
      OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
    }
  }
  char fetched = 1;
  OK(MPI_Get_accumulate(nullptr, 0, MPI_BYTE, &fetched, 1, MPI_BYTE, next_rank(), 0, 1, MPI_BYTE, MPI_SUM,
                        win));
  OK(MPI_Win_flush_all(win));
  EXPECT_EQ(fetched, 0);
  FAILS_WITH(MPI_ERR_COUNT, MPI_Accumulate(nullptr, -1, MPI_INT, nobody, 0, 1, MPI_INT, MPI_SUM, win));
  OK(MPI_Win_unlock_all(win));
}

struct Dynamic : testing::Test {
  void SetUp() override {
    OK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    const int* mine = cells.data();
    MPI_Sendrecv(&mine, 1, MPI_AINT, previous_rank(), 0, &theirs, 1, MPI_AINT, to, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    OK(MPI_Win_lock_all(0, win));
  }
  void TearDown() override {
    if (HasFailure()) return;
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));
  }
  int add(int cell, int count = 1, MPI_Datatype type = MPI_INT) {
    const int code = MPI_Accumulate(ones.data(), count, MPI_INT, to, theirs + 4 * cell,
                                    type == MPI_INT ? count : 1, type, MPI_SUM, win);
    MPI_Win_flush(to, win);
    return code;
  }

  MPI_Win win = MPI_WIN_NULL;
  const int to = next_rank();
  MPI_Aint theirs = 0;
  std::vector<int> cells = std::vector<int>(200), ones = std::vector<int>(200, 1);
};

TEST_F(Dynamic, ChangesAreSeenWithinAnEpoch) {
  FAILS_WITH(MPI_ERR_RMA_RANGE, add(0));
  for (const int round : {1, 2}) {
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_Win_attach(win, cells.data(), 8));
    FAILS_WITH(MPI_ERR_RMA_ATTACH, MPI_Win_attach(win, &cells[1], 8));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(add(0, 2));
    FAILS_WITH(MPI_ERR_RMA_RANGE, add(0, 3));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_Win_detach(win, cells.data()));
    FAILS_WITH(MPI_ERR_RMA_ATTACH, MPI_Win_detach(win, cells.data()));
    MPI_Barrier(MPI_COMM_WORLD);
    FAILS_WITH(MPI_ERR_RMA_RANGE, add(0));
    EXPECT_EQ(std::tuple(cells[0], cells[1], cells[2]), std::tuple(round, round, 0));
  }
}

TEST_F(Dynamic, OneAccessSpansManyRegions) {
  constexpr int regions = 70;  // The table has to grow.
  for (int i = regions - 1; i >= 0; --i) OK(MPI_Win_attach(win, &cells[2 * i], 4));
  OK(MPI_Win_attach(win, &cells[1], 4));
  OK(MPI_Win_attach(win, &cells[3], 0));
  MPI_Barrier(MPI_COMM_WORLD);
  OK(add(0, regions, Type(MPI_Type_vector, regions, 1, 2, MPI_INT)));
  FAILS_WITH(MPI_ERR_RMA_RANGE, add(2, regions, Type(MPI_Type_vector, regions, 1, 2, MPI_INT)));
  OK(add(0, 3));
  FAILS_WITH(MPI_ERR_RMA_RANGE, add(3));
  MPI_Barrier(MPI_COMM_WORLD);
  OK(MPI_Win_detach(win, &cells[3]));
  for (int i = 0; i < 200; ++i) ASSERT_EQ(cells[i], (i < 3) + (i % 2 == 0 && i < 2 * regions)) << i;
}

// Ten times the changes may take ten times the records, whatever their order.
TEST_F(Dynamic, AChangeCostsOriginsAFewRecords) {
  const int regions = scaled(200, 100);
  for (const bool oldest_first : {true, false}) {
    const Tally records("rma_attachment_records_read");
    for (int i = 0; i < regions; ++i) {
      OK(MPI_Win_attach(win, &cells[i], 4));
      MPI_Barrier(MPI_COMM_WORLD);
      OK(add(i));
    }
    for (int n = 0; n < regions; ++n) {
      const int i = oldest_first ? n : regions - 1 - n;
      OK(add(i));
      MPI_Barrier(MPI_COMM_WORLD);
      OK(MPI_Win_detach(win, &cells[i]));
      EXPECT_EQ(std::exchange(cells[i], 0), 2);
      MPI_Barrier(MPI_COMM_WORLD);
      FAILS_WITH(MPI_ERR_RMA_RANGE, add(i));
    }
    EXPECT_GE(records(), regions);
    EXPECT_LE(records(), 4 * regions);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST_F(Dynamic, AnOriginThatWasAwayReadsWhatIsAttachedAndNotAllChanges) {
  OK(MPI_Win_attach(win, cells.data(), 4));
  MPI_Barrier(MPI_COMM_WORLD);
  OK(add(0));
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 1; i < 200; ++i) {
    OK(MPI_Win_attach(win, &cells[i], 4));
    OK(MPI_Win_detach(win, &cells[i - 1]));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const Tally records("rma_attachment_records_read");
  FAILS_WITH(MPI_ERR_RMA_RANGE, add(0));
  OK(add(199));
  EXPECT_LE(records(), 70U);
}

// Each access takes effect before the detach returns, or is refused.
TEST_F(Dynamic, DetachRacesWithAccesses) {
  if (size_of() < 2) return;
  int accepted = 0, collected = 0;
  MPI_Request done = MPI_REQUEST_NULL;
  if (rank_in() == 0) {
    for (int refused = 0; std::min(accepted, refused) < scaled(100, 10);) {
      const int result = class_of(add(0));
      ASSERT_TRUE(result == MPI_SUCCESS || result == MPI_ERR_RMA_RANGE);
      ++(result == MPI_SUCCESS ? accepted : refused);
    }
    MPI_Send(&accepted, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  } else if (rank_in() == 1) {
    MPI_Irecv(&accepted, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &done);
    for (int finished = 0, round = 0; finished == 0; ++round) {
      // In short pauses requests may wait for the next MPI call, and so always meet the same state.
      const int pause = round % 4 == 0 ? 4000 : scaled(50, 3000);
      ASSERT_EQ(cells[0], 0);
      OK(MPI_Win_attach(win, cells.data(), 4));
      usleep(pause);
      OK(MPI_Win_detach(win, cells.data()));
      collected += std::exchange(cells[0], 0);
      usleep(pause);
      MPI_Test(&done, &finished, MPI_STATUS_IGNORE);
    }
    EXPECT_EQ(collected, accepted);
  }
}

}  // namespace
