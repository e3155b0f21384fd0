// The shm netmod's pool and shuttles.
#include <numeric>
#include <random>

#include "pt2pt/common.hpp"

namespace {

void send_and_check(int from, int to, int size, int seed) {
  Data data = rank_in() == from ? pattern(size, seed) : Data(size);
  if (rank_in() == from) OK(MPI_Send(data.data(), size, MPI_BYTE, to, 0, WORLD));
  if (rank_in() != to) return;
  OK(MPI_Recv(data.data(), size, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE));
  ASSERT_TRUE(data == pattern(size, seed)) << size << " bytes from rank " << from;
}

TEST(Chunks, AnAnswerTravelsInTheChunkOfItsQuestion) {
  send_and_check(0, 1, 1000, 0);
  const Tally shuttled("shm_shuttled_payloads");
  for (int turn = 1; turn <= 40; ++turn) send_and_check(turn % 2, 1 - turn % 2, 1000, turn);
  EXPECT_EQ(shuttled(), rank_in() < 2 ? 20 : 0);
}

// The ranks are more than the bits in which senders announce messages.
TEST(FullNode, TheLastNeighbourGetsWhatTheFirstDoes) {
  for (int peer = 1; peer < size_of(); ++peer) {
    const Tally shuttled("shm_shuttled_payloads");
    for (int turn = 0; turn < 4; ++turn) send_and_check(turn % 2 * peer, (1 - turn % 2) * peer, 600, turn);
    EXPECT_EQ(shuttled(), rank_in() == 0 ? 1 : rank_in() == peer ? 2 : 0);
  }
  // A sender that keeps sending has its ring polled, in the place of one that has stopped.
  const Tally announced("shm_announced_messages");
  const int last = size_of() - 1;
  for (int turn = 0; turn < 1000; ++turn) send_and_check(turn % 2 * last, (1 - turn % 2) * last, 8, turn);
  EXPECT_LT(announced(), 150);
}

TEST(FullNode, MessagesFromAllSidesKeepTheirOrder) {
  constexpr int each = 70;  // More than a ring holds.
  std::vector<int> numbers(each), next(size_of());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<MPI_Request> sends;
  for (const int& number : numbers) {
    for (int peer = 0; peer < size_of(); peer += 6)
      OK(MPI_Isend(&number, 1, MPI_INT, peer, 0, WORLD, &sends.emplace_back()));
  }
  for (int left = rank_in() % 6 == 0 ? each * size_of() : 0, number = 0; left > 0; --left) {
    MPI_Status status;
    OK(MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status));
    ASSERT_EQ(number, next[status.MPI_SOURCE]++);
  }
  OK(MPI_Waitall(static_cast<int>(sends.size()), sends.data(), MPI_STATUSES_IGNORE));
}

TEST(Chunks, BurstsBothWaysAmongAllRanksArriveWhole) {
  std::mt19937 random(7);
  for (int round = 0; round < 12; ++round) {
    std::vector<Data> buffers, expected;
    std::vector<MPI_Request> requests;
    for (int burst = 0; burst < 2 * size_of() * size_of(); ++burst) {
      const auto from = static_cast<int>(random() % size_of()), to = static_cast<int>(random() % size_of());
      for (auto left = random() % 12; left > 0; --left) {
        const auto size = static_cast<int>(random() % (256 << random() % 10)),
                   seed = static_cast<int>(random() % 256);
        for (const bool sending : {true, false}) {
          if (rank_in() != (sending ? from : to)) continue;
          expected.push_back(pattern(size, seed));
          auto* data = buffers.emplace_back(sending ? expected.back() : Data(size)).data();
          OK(sending ? MPI_Isend(data, size, MPI_BYTE, to, 0, WORLD, &requests.emplace_back())
                     : MPI_Irecv(data, size, MPI_BYTE, from, 0, WORLD, &requests.emplace_back()));
        }
      }
    }
    OK(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
    ASSERT_TRUE(buffers == expected) << "round " << round;
  }
}

}  // namespace
