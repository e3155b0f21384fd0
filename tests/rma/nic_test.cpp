// Evidence that the adapter does the work. For the lab: rank 0 is the origin, rank 1 the target on another
// node.
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>
#include <thread>

#include "shapes.hpp"
#include "support/absence.hpp"

namespace {

using namespace std::chrono_literals;

ON_EVERY_FLAVOR(Nic);

bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
  return status.find(") T ") != std::string::npos;
}

TEST_P(Nic, TheTargetMayBeStopped) {
  const TestWindow win(GetParam(), 32);
  pid_t target = getpid();
  MPI_Bcast(&target, 1, MPI_INT, 1, MPI_COMM_WORLD);
  const std::int64_t five = 5, nine = 9;
  const std::array halves{0.5, 1.5};
  const auto operate = [&](int lock_type, std::int64_t start) {
    std::int64_t got = 0, fetched = 0, swapped = 0;
    const std::int64_t sum = start + five;
    OK(MPI_Win_lock(lock_type, 1, 0, win));
    OK(MPI_Put(&start, 1, MPI_INT64_T, 1, win.at(1), 1, MPI_INT64_T, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Get(&got, 1, MPI_INT64_T, 1, win.at(1), 1, MPI_INT64_T, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Fetch_and_op(&five, &fetched, MPI_INT64_T, 1, win.at(1), MPI_SUM, win));
    OK(MPI_Compare_and_swap(&nine, &sum, &swapped, MPI_INT64_T, 1, win.at(1), win));
    OK(MPI_Accumulate(halves.data(), 2, MPI_DOUBLE, 1, win.at(1, 16), 2, MPI_DOUBLE, MPI_SUM, win));
    OK(MPI_Win_unlock(1, win));
    EXPECT_EQ(std::tuple(got, fetched, swapped), std::tuple(start, start, sum));
  };
  at_origin([&] {
    // Connects, and leaves the window untouched.
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    OK(MPI_Win_unlock(1, win));
    kill(target, SIGSTOP);
    while (!is_stopped(target)) std::this_thread::sleep_for(1ms);
    operate(MPI_LOCK_EXCLUSIVE, 100);
    operate(MPI_LOCK_SHARED, 200);
    EXPECT_TRUE(is_stopped(target));
    kill(target, SIGCONT);
  });
  if (rank_in() != 1) return;
  EXPECT_EQ(*win.memory<std::int64_t>(), 9);
  EXPECT_EQ(win.contents<double>(2, 16), (std::vector{1.0, 3.0}));
}

TEST_P(Nic, WithTheHintShortRunsReachAStoppedTarget) {
  constexpr int count = 60;
  const TestWindow win(GetParam(), 2 * count * sizeof(double), "verbena_adapter_only");
  const Type alternate(MPI_Type_vector, count, 1, 2, MPI_DOUBLE);
  const std::vector<double> ones(count, 1);
  at_origin([&] {
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    OK(MPI_Win_unlock(1, win));
  });
  const Absence absence(1, Absence::Kind::stopped);
  if (rank_in() == 1) absence.leave();
  if (rank_in() != 0) return;
  absence.await_start();
  std::vector<double> got(count);
  OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
  OK(MPI_Put(ones.data(), count, MPI_DOUBLE, 1, win.at(1), 1, alternate, win));
  OK(MPI_Win_flush(1, win));
  OK(MPI_Accumulate(ones.data(), count, MPI_DOUBLE, 1, win.at(1), 1, alternate, MPI_SUM, win));
  OK(MPI_Win_flush(1, win));
  OK(MPI_Get(got.data(), count, MPI_DOUBLE, 1, win.at(1), 1, alternate, win));
  OK(MPI_Win_unlock(1, win));
  absence.end();
  EXPECT_EQ(got, std::vector<double>(count, 2));
}

TEST(NicCosts, SmallTransfersRegisterNothingAndLargeOnesCopyNothing) {
  constexpr int size = 1 << 18;
  const TestWindow win(Flavor::created, 2 * size);
  at_origin([&] {
    std::vector<char> out(2 * size, 'v'), in(2 * size);
    const Type blocks(MPI_Type_vector, 4, size / 4, size / 2, MPI_CHAR);
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    const Tally registrations("verbs_registrations");
    OK(MPI_Put(out.data(), 1000, MPI_CHAR, 1, size / 4, 1000, MPI_CHAR, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Get(in.data(), 1000, MPI_CHAR, 1, size / 4, 1000, MPI_CHAR, win));
    OK(MPI_Win_flush(1, win));
    EXPECT_EQ(registrations(), 0);
    const Tally copied("verbs_bytes_copied"), moved("verbs_rdma_bytes");
    OK(MPI_Put(out.data(), size, MPI_CHAR, 1, 0, 1, blocks, win));
    OK(MPI_Win_flush(1, win));
    OK(MPI_Get(in.data(), 1, blocks, 1, 0, 1, blocks, win));
    OK(MPI_Win_flush(1, win));
    EXPECT_EQ(copied(), 0);
    EXPECT_EQ(moved(), 2 * size);
    OK(MPI_Win_unlock(1, win));
    EXPECT_EQ(std::count(in.begin(), in.end(), 'v'), size);
  });
}

TEST(NicAtomics, LockAllTouchesOnlyItsOwnRank) {
  const TestWindow win(Flavor::allocated, 8);
  const Tally atomics("verbs_atomics");
  OK(MPI_Win_lock_all(0, win));
  OK(MPI_Win_flush(next_rank(), win));
  OK(MPI_Win_unlock_all(win));
  EXPECT_EQ(atomics(), 2);
  OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), MPI_MODE_NOCHECK, win));
  OK(MPI_Win_unlock(next_rank(), win));
  EXPECT_EQ(atomics(), 2);
}

TEST(NicAtomics, TheLockHintSavesAnAtomicPerElement) {
  const std::vector<std::int64_t> ones(50, 1);
  for (const Flavor flavor : {Flavor::allocated, Flavor::locking}) {
    const TestWindow win(flavor, 400);
    OK(MPI_Win_fence(0, win));
    const Tally atomics("verbs_atomics");
    OK(MPI_Accumulate(ones.data(), 50, MPI_INT64_T, next_rank(), 0, 50, MPI_INT64_T, MPI_SUM, win));
    OK(MPI_Win_fence(0, win));
    EXPECT_EQ(atomics(), flavor == Flavor::locking ? 2 : 50);
    EXPECT_EQ(win.contents<std::int64_t>(50), ones);
  }
}

TEST(NicAtomics, AReplaceWaitsOnlyForOneThatItOverlaps) {
  for (const bool ordered : {true, false}) {
    const TestWindow win(Flavor::created, 48);
    if (!ordered) MPI_Win_set_info(win, Hint("accumulate_ordering", "none"));
    at_origin([&] {
      const std::array<std::array<double, 2>, 4> values{{{1, 1}, {2, 2}, {3, 3}, {4, 4}}};
      const auto replace = [&](int which, MPI_Aint byte) {
        const Tally reads("verbs_flush_reads");
        EXPECT_EQ(
            MPI_Accumulate(values[which].data(), 2, MPI_DOUBLE, 1, byte, 2, MPI_DOUBLE, MPI_REPLACE, win),
            MPI_SUCCESS);
        return reads();
      };
      OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
      EXPECT_EQ(replace(0, 0), 0);
      EXPECT_EQ(replace(1, 16), 0);
      EXPECT_EQ(replace(2, 8), ordered ? 1 : 0);
      OK(MPI_Win_flush(1, win));
      EXPECT_EQ(replace(3, 16), 0);
      OK(MPI_Win_unlock(1, win));
    });
    if (rank_in() == 1 && ordered) {
      EXPECT_EQ(win.contents<double>(4), (std::vector<double>{1, 3, 4, 4}));
    }
  }
}

// How many RoCE packets of each opcode passed between the nodes during `work`.
template <class Work>
std::map<int, int> capture(Work work) {
  const std::string file = "/dev/shm/rma-capture-" + std::to_string(getpid());
  const std::string command =
      "echo $$; PATH=$PATH:/usr/sbin exec tcpdump -Z root -n -i port1 -s 64 -B 8192 "
      "--immediate-mode -w " +
      file + " ip and udp port 4791 2>&1";
  FILE* tcpdump = popen(command.c_str(), "r");
  std::array<char, 256> line{};
  const auto next_line = [&] {
    return std::string(fgets(line.data(), line.size(), tcpdump) ? line.data() : "");
  };
  const pid_t process = std::stoi(next_line());
  EXPECT_NE(next_line().find("listening on port1"), std::string::npos) << line.data();
  work();
  std::this_thread::sleep_for(500ms);
  kill(process, SIGINT);
  while (!next_line().empty()) continue;
  EXPECT_EQ(pclose(tcpdump), 0);

  constexpr int file_header = 24, opcode_offset = 14 + 20 + 8;  // After Ethernet, IP and UDP.
  std::map<int, int> counts;
  std::ifstream packets(file);
  packets.ignore(file_header);
  for (std::array<std::uint32_t, 4> header{};
       packets.read(reinterpret_cast<char*>(header.data()), sizeof header);) {
    packets.read(line.data(), header[2]);
    ++counts[line[opcode_offset]];
  }
  unlink(file.c_str());
  return counts;
}

TEST(NicPackets, OneRoundTripAnOperationAndNoneForAnIdleFlush) {
  enum Opcode { write = 10, read = 12, read_response = 16, ack = 17, atomic_response = 18, fetch_add = 20 };
  const TestWindow win(Flavor::created, 16);
  at_origin([&] {
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    std::map<int, int> counts = capture([&] {
      const std::int64_t one = 1;
      for (std::int64_t round = 0, old = -1; round < 40; ++round) {
        OK(MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, 0, round % 2 == 0 ? MPI_NO_OP : MPI_SUM, win));
        OK(MPI_Win_flush(1, win));
        ASSERT_EQ(old, round / 2);
        if (round % 4 == 0) {
          OK(MPI_Put(&one, 1, MPI_INT64_T, 1, 8, 1, MPI_INT64_T, win));
        }
        for (int again = 0; again < 3; ++again) OK(MPI_Win_flush(1, win));
        OK(MPI_Win_flush_all(win));
      }
    });
    OK(MPI_Win_unlock(1, win));
    EXPECT_LE(counts[ack], 10);  // For the writes.
    counts.erase(ack);
    EXPECT_EQ(counts,
              (std::map<int, int>{
                  {write, 10}, {read, 10}, {read_response, 10}, {atomic_response, 40}, {fetch_add, 40}}));
  });
}

// Each size is put, got and accumulated, with a flush after each call. A packet holds at least 1 KiB.
TEST(NicPackets, TheirNumberFollowsTheBytesAndNotTheRuns) {
  constexpr int most = 2000, ack = 17;
  const TestWindow win(Flavor::created, 4 * most * sizeof(double));
  at_origin([&] {
    std::vector<double> data(most);
    const auto operate = [&](int count, MPI_Datatype type) {
      OK(MPI_Put(data.data(), count, MPI_DOUBLE, 1, 0, 1, type, win));
      OK(MPI_Win_flush(1, win));
      OK(MPI_Get(data.data(), count, MPI_DOUBLE, 1, 0, 1, type, win));
      OK(MPI_Win_flush(1, win));
      OK(MPI_Accumulate(data.data(), count, MPI_DOUBLE, 1, 0, 1, type, MPI_SUM, win));
      OK(MPI_Win_flush(1, win));
    };
    const auto expect_few_packets = [&](int count, MPI_Datatype type) {
      operate(count, type);  // This connects, and has the target keep the layout.
      int packets = 0;
      for (const auto& [opcode, number] : capture([&] { operate(count, type); }))
        packets += opcode != ack ? number : 0;
      const int for_data = 3 * (count * static_cast<int>(sizeof(double)) / 1024 + 1);
      EXPECT_GE(packets, 3);
      EXPECT_LE(packets, for_data + 20) << count << " runs";
    };
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
    expect_few_packets(250, Type(MPI_Type_vector, 250, 1, 2, MPI_DOUBLE));
    expect_few_packets(most, *scattered(most, 1).type);
    OK(MPI_Win_unlock(1, win));
  });
}

}  // namespace
