// Messages inside a node whose sender has left MPI, and waits that last long. Rank 0 sends to rank 1.
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "base/setting.hpp"
#include "pt2pt/common.hpp"
#include "runtime/runtime.hpp"
#include "support/absence.hpp"
#include "support/cross_memory.hpp"
#include "support/deny_system_call.hpp"

namespace {

// So many bytes in blocks, with a gap after each. A block of 0 stands for contiguous data.
struct Layout {
  Layout(int size, int block) : size(size), block(block) {
    block == 0 ? MPI_Type_contiguous(size, MPI_BYTE, &type)
               : MPI_Type_vector(size / block, block, block + 8, MPI_BYTE, &type);
    MPI_Type_commit(&type);
  }
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  ~Layout() { MPI_Type_free(&type); }
  Data spread(const Data& packed) const {
    if (block == 0) return packed;
    Data wide(static_cast<std::size_t>(size / block) * (block + 8));
    for (std::size_t i = 0; i < packed.size() / block; ++i)
      std::memcpy(&wide[i * (block + 8)], &packed[i * block], block);
    return wide;
  }

  int size, block;
  MPI_Datatype type = MPI_DATATYPE_NULL;
};

void send_while_absent(Absence::Kind kind, int messages, const Layout& from, const Layout& to,
                       decltype(&MPI_Isend) start = MPI_Isend) {
  const Absence absence(0, kind);
  const Data packed = pattern(from.size, from.block + to.block);
  if (rank_in() == 0) {
    const Data out = from.spread(packed);
    std::vector<MPI_Request> sends(messages);
    for (MPI_Request& send : sends) OK(start(out.data(), 1, from.type, 1, 0, WORLD, &send));
    absence.leave();
    OK(MPI_Waitall(messages, sends.data(), MPI_STATUSES_IGNORE));
  } else if (rank_in() == 1) {
    absence.await_start();
    const Data expected = to.spread(packed);
    Data in(expected.size());
    for (int i = 0; i < messages; ++i) {
      std::memset(in.data(), 0, in.size());
      OK(MPI_Recv(in.data(), 1, to.type, 0, 0, WORLD, MPI_STATUS_IGNORE));
      EXPECT_TRUE(in == expected) << from.size << " bytes in blocks of " << from.block << " and " << to.block;
    }
    absence.end();
  }
}

constexpr int long_size = 3000 * 1024;

TEST(Neighbour, ALongMessageNeedsNoThreadOfItsSender) {
  if (!kernel_copies()) GTEST_SKIP() << "cross-memory attach is refused here";
  for (const int from : {0, 3000, 300 * 1024}) {
    for (const int to : {0, 8, 300, 6000}) {
      const Tally copied("shm_cross_memory_bytes");
      send_while_absent(Absence::Kind::stopped, 1, {long_size, from}, {long_size, to});
      EXPECT_GE(copied(), rank_in() == 1 ? long_size : 0);
    }
  }
}

void check_that_no_receive_waits() {
  send_while_absent(Absence::Kind::computing, 1, {long_size, 0}, {long_size, 0});
  send_while_absent(Absence::Kind::computing, 1, {long_size, 24}, {long_size, 0});
  // These are eager, but more than the pool or the ring holds.
  send_while_absent(Absence::Kind::computing, 300, {160'000, 0}, {160'000, 0});
  send_while_absent(Absence::Kind::computing, 2000, {8, 0}, {8, 0});
  // The receiver's answers do not fit their ring either.
  send_while_absent(Absence::Kind::computing, 3000, {16, 0}, {16, 0}, MPI_Issend);
}

TEST(Neighbour, NoReceiveWaitsForASenderThatComputes) { check_that_no_receive_waits(); }

TEST(Neighbour, ASenderMayComeBackAtAnyPoint) {
  std::mt19937 random(3);
  for (int round = 0; round < 40; ++round) {
    const int size = 300'000 + static_cast<int>(random() % 2'000'000), room = size - round % 2 * 70'001;
    const auto away = random() % 400;
    Data data = rank_in() == 0 ? pattern(size, round) : Data(size);
    OK(MPI_Barrier(WORLD));
    if (rank_in() == 0) {
      MPI_Request send = MPI_REQUEST_NULL;
      OK(MPI_Isend(data.data(), size, MPI_BYTE, 1, 0, WORLD, &send));
      usleep(away);
      OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    } else if (rank_in() == 1) {
      FAILS_WITH(room < size ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
                 MPI_Recv(data.data(), room, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
      Data expected = pattern(room, round);
      expected.resize(size);
      ASSERT_TRUE(data == expected) << "round " << round;
    }
  }
}

// More blocks than are shared at a time, and then the same again in the blocks that were freed.
TEST(Neighbour, MemoryFromAllocMemIsReadInPlace) {
  constexpr int size = 300'000, shared_blocks = 64, blocks = 70;
  for (int round = 0; round < 2; ++round) {
    const Absence absence(0, Absence::Kind::stopped);
    if (rank_in() == 0) {
      std::array<std::uint8_t*, blocks> memory{};
      std::array<MPI_Request, blocks> sends{};
      for (int i = 0; i < blocks; ++i) {
        OK(MPI_Alloc_mem(size + i, MPI_INFO_NULL, &memory[i]));
        std::ranges::copy(pattern(size, round + i), memory[i] + i);
        OK(MPI_Isend(memory[i] + i, size, MPI_BYTE, 1, 0, WORLD, &sends[i]));
      }
      absence.leave();
      OK(MPI_Waitall(blocks, sends.data(), MPI_STATUSES_IGNORE));
      for (std::uint8_t* block : memory) OK(MPI_Free_mem(block));
    } else if (rank_in() == 1) {
      absence.await_start();
      const Tally mapped("shm_mapped_bytes");
      for (int i = 0; i < blocks; ++i) {
        if (i == shared_blocks) absence.end();
        Data in(size);
        OK(MPI_Recv(in.data(), size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
        ASSERT_TRUE(in == pattern(size, round + i));
      }
      EXPECT_EQ(mapped(), shared_blocks * size);
    }
  }
}

// Returns how often rank 1 has slept while it waited for rank 0 in `call`.
std::uint64_t sleeps_in(const std::function<void()>& call) {
  MPI_Barrier(WORLD);
  const Tally sleeps("wait_sleeps");
  if (rank_in() == 0) usleep(200'000);
  call();
  return rank_in() == 1 ? sleeps() : 0;
}

void pass_a_message() {
  if (rank_in() == 0) MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, WORLD);
  if (rank_in() == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

void set_sleep(std::string_view value) {
  const auto& all = vb::Setting::all();
  (*std::ranges::find(all, "wait_sleep", &vb::Setting::name))->write(value);
}

// A sleep with a timeout of a millisecond would be repeated about 200 times.
TEST(Neighbour, ASleepLastsUntilAMessageOrACollectiveEndsIt) {
  set_sleep("on");
  for (int i = 0; i < 40; ++i) OK(MPI_Barrier(WORLD));
  for (void (*call)() : {pass_a_message, +[] { MPI_Barrier(WORLD); }}) {
    const std::uint64_t sleeps = sleeps_in(call);
    EXPECT_EQ(sleeps > 0, rank_in() == 1);
    EXPECT_LT(sleeps, 20);
  }
  // If nothing woke the sleepers, each of these sleeps would time out. A busy machine may make a few do so.
  const Tally timeouts("wait_timeouts");
  for (int i = 0; i < 30; ++i) {
    if (rank_in() == i % size_of()) usleep(5000);
    OK(MPI_Barrier(WORLD));
  }
  EXPECT_LT(timeouts(), 5);
  set_sleep("off");
  EXPECT_EQ(sleeps_in(pass_a_message), 0);
  set_sleep("auto");
}

// Other work on the machine may want the core, so only waits in which no other thread ran are judged. A pause
// of the whole virtual machine looks the same to the library, and may make a few of them sleep.
TEST(Neighbour, ARankWithACoreToItselfDoesNotSleep) {
  if (vb::runtime::oversubscribed()) GTEST_SKIP();
  const auto preemptions = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
  };
  int slept = 0;
  for (int i = 0; i < 40; ++i) {
    const long before = preemptions();
    const Tally sleeps("wait_sleeps");
    if (rank_in() == 0) usleep(4000);
    OK(MPI_Barrier(WORLD));
    if (sleeps() != 0 && preemptions() == before) ++slept;
  }
  EXPECT_LT(slept, 5);
}

// As in a container that refuses the calls, here only after they have worked. It must come last.
TEST(Neighbour, ARefusedCopyFallsBackToMessages) {
  ASSERT_TRUE(deny_system_call(SYS_process_vm_readv, EPERM));
  const Tally copied("shm_cross_memory_bytes");
  check_that_no_receive_waits();
  send_while_absent(Absence::Kind::computing, 1, {long_size, 3000}, {long_size, 0});
  EXPECT_EQ(copied(), 0);
}

}  // namespace
