// What UCX makes of the job's size and of several adapters, and a transport without events. CMakeLists.txt
// gives each test its variables.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/format.hpp"
#include "netmod/ucx/library.hpp"
#include "support/mpi_test.hpp"

namespace {

using namespace std::chrono_literals;

void pass_long_message(int from, int to) {
  std::vector<int> expected(1 << 18), received(expected.size());
  std::iota(expected.begin(), expected.end(), from);
  const int count = static_cast<int>(expected.size());
  if (rank_in() == from) MPI_Send(expected.data(), count, MPI_INT, to, 0, MPI_COMM_WORLD);
  if (rank_in() == to) {
    MPI_Recv(received.data(), count, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT_TRUE(received == expected);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

bool uses_rc() {
  pass_long_message(0, 1);
  const bool found = std::system("rdma resource show qp | grep -q 'type RC state RTS'") == 0;
  MPI_Barrier(MPI_COMM_WORLD);
  return found;
}

// Soft-RoCE has no DC, so UCX takes UD when the job is too large for RC.
TEST(JobSize, RulesOutRc) { EXPECT_FALSE(uses_rc()); }
TEST(JobSize, YieldsToTheUsersEstimate) { EXPECT_TRUE(uses_rc()); }

// The part of a long message's packets that left by the less busy of the two adapters.
double lesser_share() {
  const auto packets = [] {
    std::array<double, 2> sent{};
    for (std::size_t i = 0; i < sent.size(); ++i)
      std::ifstream(fmt::format("/sys/class/infiniband/rxe{}/ports/1/hw_counters/sent_pkts", i)) >> sent[i];
    MPI_Barrier(MPI_COMM_WORLD);
    return sent;
  };
  pass_long_message(0, 1);
  const auto before = packets();
  pass_long_message(0, 1);
  const auto after = packets();
  const double first = after[0] - before[0], second = after[1] - before[1];
  return std::min(first, second) / (first + second);
}

TEST(Rails, ShareALongMessage) { EXPECT_GT(lesser_share(), 0.4); }
TEST(Rails, YieldToTheUsersNumber) { EXPECT_LT(lesser_share(), 0.1); }

TEST(Events, SpareTcpTheTimer) {
  const auto& ucp = vb::netmod::ucx::Library::get();
  ucp_context_h context = ucp.make_context();
  EXPECT_FALSE(ucp.needs_polling(context)) << ucp.describe(context);
  ucp.cleanup(context);
}

TEST(WithoutEvents, UcxIsToldTheShapeOfTheJob) {
  void* library = dlopen(std::getenv("VERBENA_UCX_LIBRARY"), RTLD_LAZY | RTLD_NOLOAD);
  ASSERT_NE(library, nullptr);
  const auto& given = *static_cast<ucp_params_t*>(dlsym(library, "last_parameters"));
  EXPECT_EQ(given.field_mask & UCP_PARAM_FIELD_ESTIMATED_NUM_EPS ? given.estimated_num_eps : 0, size_of());
  EXPECT_EQ(given.field_mask & UCP_PARAM_FIELD_ESTIMATED_NUM_PPN ? given.estimated_num_ppn : 0, size_of());
}

// The last rank stays outside MPI, so only its service thread can answer.
TEST(WithoutEvents, ATargetThatComputesAnswersAtomics) {
  constexpr std::int64_t one = 1, rounds = 5;
  const int target = size_of() - 1;
  std::int64_t word = 0;
  MPI_Win window = MPI_WIN_NULL;
  OK(MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
  OK(MPI_Win_lock_all(MPI_MODE_NOCHECK, window));
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == target) {
    const std::atomic_ref sum(word);
    for (int naps = 0; naps < 6000 && sum != rounds * target; ++naps) std::this_thread::sleep_for(10ms);
    EXPECT_EQ(sum.load(), rounds * target);
  }
  for (int round = 0; rank_in() != target && round < rounds; ++round) {
    std::this_thread::sleep_for(20ms);  // The target's service thread goes back to sleep.
    std::int64_t old = 0;
    OK(MPI_Fetch_and_op(&one, &old, MPI_INT64_T, target, 0, MPI_SUM, window));
    OK(MPI_Win_flush(target, window));
  }
  OK(MPI_Win_unlock_all(window));
  OK(MPI_Win_free(&window));
}

}  // namespace
