// Large MPI messages from rank 0 to rank 1, whatever happens to the memory that holds them.
// TEST_DENY takes something from the process before MPI starts: userfaultfd, memlock beyond 4 MiB, or
// (memlock8) beyond 8 MiB.
#include <linux/capability.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <vector>

#include "support/mpi_test.hpp"
#include "verbs/mapping.hpp"

namespace {

constexpr std::size_t message_size = 128 << 10;
constexpr std::size_t memlock = 4 << 20;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool limit_memlock(std::size_t bytes) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  sets[0].effective &= ~(1U << CAP_IPC_LOCK);  // With it, root ignores the limit.
  const rlimit limit{bytes, bytes};
  return syscall(SYS_capset, &header, sets.data()) == 0 && setrlimit(RLIMIT_MEMLOCK, &limit) == 0;
}

// As Docker's default profile does.
const bool no_userfaultfd =
    variable("TEST_DENY") == "userfaultfd" && deny_system_call(SYS_userfaultfd, EPERM);
const bool low_memlock = variable("TEST_DENY").starts_with("memlock") &&
                         limit_memlock(variable("TEST_DENY") == "memlock8" ? 2 * memlock : memlock);
const bool caching = !no_userfaultfd && variable("VERBENA_REGISTRATION_CACHE") != "off";

// What one transfer cost this rank.
struct Cost {
  std::uint64_t registrations, hits, copied, by_rdma;
};

Cost transfer(void* data, std::size_t count, MPI_Datatype type = MPI_BYTE) {
  const Tally registrations("verbs_registrations"), hits("verbs_registration_cache_hits");
  const Tally copied("verbs_bytes_copied"), by_rdma("verbs_rdma_bytes");
  const int items = static_cast<int>(count);
  EXPECT_EQ(rank_in() == 0 ? MPI_Send(data, items, type, 1, 0, MPI_COMM_WORLD)
                           : MPI_Recv(data, items, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
            MPI_SUCCESS);
  return {registrations(), hits(), copied(), by_rdma()};
}

Cost send_value(const Mapping& memory, int value) {
  memory.fill(rank_in() == 0 ? value : 0);
  const Cost cost = transfer(memory.data, memory.size);
  EXPECT_TRUE(memory.holds(value)) << "rank " << rank_in() << ", value " << value;
  return cost;
}

void expect_rdma(const Cost& cost, std::size_t size, bool hit) {
  EXPECT_EQ(cost.by_rdma, rank_in() == 1 ? size : 0);
  EXPECT_EQ(cost.hits, hit ? 1U : 0U);
  EXPECT_EQ(cost.registrations, hit ? 0U : 1U);
}

TEST(Memory, TheRestrictionHolds) {
  EXPECT_EQ(no_userfaultfd || low_memlock, !variable("TEST_DENY").empty());
}

TEST(Memory, NewPagesAtAnOldAddressMoveNoStaleData) {
  for (const auto& [name, replace] : replacements) {
    SCOPED_TRACE(name);
    const Mapping memory(message_size);
    expect_rdma(send_value(memory, 1), message_size, false);
    expect_rdma(send_value(memory, 2), message_size, caching);
    replace(memory);
    expect_rdma(send_value(memory, 3), message_size, false);
  }
}

TEST(Memory, TheHeapMayShrinkAndGrow) {
  for (int value = 1; value < 6; ++value) {
    std::vector<char> data(message_size / 2, static_cast<char>(rank_in() == 0 ? value : 0));
    transfer(data.data(), data.size());
    EXPECT_TRUE(data == std::vector<char>(data.size(), static_cast<char>(value)));
    data = std::vector<char>();
    malloc_trim(0);
  }
}

TEST(Memory, ASentBufferMayGrowAndMove) {
  auto* data =
      static_cast<char*>(mmap(nullptr, 3 * message_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (const std::size_t size : {message_size, 2 * message_size}) {
    mprotect(data, size, PROT_READ | PROT_WRITE);
    std::memset(data, 1, size);
    transfer(data, size);
  }
  std::memset(Mapping::map(data + 2 * message_size, message_size, MAP_PRIVATE | MAP_FIXED), 1, message_size);
  data = static_cast<char*>(mremap(data, 3 * message_size, 4 * message_size, MREMAP_MAYMOVE));
  ASSERT_NE(data, MAP_FAILED);
  EXPECT_EQ(std::count(data, data + 4 * message_size, 1), 3 * message_size);
  expect_rdma(transfer(data, 4 * message_size), 4 * message_size, false);
  expect_rdma(transfer(data, 4 * message_size), 4 * message_size, caching);
  munmap(data, 4 * message_size);
}

TEST(Memory, ASourceMayBeReadOnly) {
  const Mapping memory(message_size);
  for (int value = 1; value < 3; ++value) {
    mprotect(memory.data, memory.size, PROT_READ | PROT_WRITE);
    memory.fill(rank_in() == 0 ? value : 0);
    if (rank_in() == 0) mprotect(memory.data, memory.size, PROT_READ);
    EXPECT_EQ(transfer(memory.data, memory.size).by_rdma, rank_in() == 1 ? message_size : 0);
    EXPECT_TRUE(memory.holds(value));
  }
}

TEST(Memory, ParentAndChildKeepTheirOwnPages) {
  const Mapping memory(message_size);
  send_value(memory, 1);
  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    close(pipe_ends[1]);
    char none = 0;
    const bool intact = read(pipe_ends[0], &none, 1) == 0 && memory.holds(1);
    munmap(memory.data, memory.size);
    _exit(intact ? 0 : 1);
  }
  expect_rdma(send_value(memory, 2), message_size, caching);
  for (const int end : pipe_ends) close(end);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  expect_rdma(send_value(memory, 3), message_size, caching);
}

TEST(LowMemlock, OldRegistrationsMakeRoom) {
  ASSERT_TRUE(low_memlock);
  std::deque<Mapping> buffers;
  for (int i = 1; i <= 6; ++i)
    expect_rdma(send_value(buffers.emplace_back(memlock / 4), i), memlock / 4, false);
}

TEST(LowMemlock, AMessageThatCannotBeRegisteredIsCopiedWithOneWarning) {
  const Mapping memory(memlock + 4096);
  testing::internal::CaptureStderr();
  const Cost cost = send_value(memory, 1);
  send_value(memory, 2);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(cost.registrations, 0U);
  if (rank_in() == 0) {
    EXPECT_GE(cost.copied, memory.size);
    EXPECT_NE(said.find("ulimit -l"), std::string::npos) << said;
    EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  }
}

TEST(TwoAdapters, AWindowTakesTheLockedMemoryOfBothCaches) {
  ASSERT_TRUE(low_memlock);
  MPI_Win window = MPI_WIN_NULL;
  OK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window));
  std::deque<Mapping> buffers;
  const Tally registrations("verbs_registrations");
  for (int i = 0; i < 8; ++i)
    OK(MPI_Bcast(buffers.emplace_back(256 << 10).data, 256 << 10, MPI_BYTE, 0, MPI_COMM_WORLD));
  EXPECT_GE(registrations(), 16U);
  const Mapping memory(3 << 20);
  const Tally attached("verbs_registrations");
  OK(MPI_Win_attach(window, memory.data, static_cast<MPI_Aint>(memory.size)));
  EXPECT_GE(attached(), 1U);
  OK(MPI_Win_detach(window, memory.data));
  OK(MPI_Win_free(&window));
}

// 16 MiB as `count` blocks with a gap after each. Every 4 KiB of the stream starts with its number.
void send_blocks(int count, int gap) {
  constexpr int total = 16 << 20, step = 4096;
  const int length = total / count;
  const Mapping memory(std::size_t{total} + static_cast<std::size_t>(count) * gap);
  const auto mark = [&](int at) -> int& {
    return *reinterpret_cast<int*>(memory.data + at + at / length * gap);
  };
  for (int at = 0; at < total && rank_in() == 0; at += step) mark(at) = at + 1;
  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(count, length, length + gap, MPI_BYTE, &blocks));
  OK(MPI_Type_commit(&blocks));
  const Cost cost = transfer(memory.data, 1, blocks);
  OK(MPI_Type_free(&blocks));
  for (int at = 0; at < total; at += step) ASSERT_EQ(mark(at), at + 1);
  EXPECT_EQ(cost.by_rdma, rank_in() == 1 ? total : 0);
  // Only the list of the blocks is copied.
  EXPECT_LE(cost.copied, 256U * 32);
  EXPECT_LE(cost.registrations, 1U);
}

TEST(Blocks, CrossWithoutACopy) { send_blocks(256, 4096); }
TEST(Blocks, CrossWithoutACopyIntoAnotherLayout) {
  rank_in() == 0 ? send_blocks(256, 4096) : send_blocks(1024, 72);
}

}  // namespace
