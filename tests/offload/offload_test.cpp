// Suites other than Offload, Stages and Threads need the lab.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <deque>
#include <random>

#include "base/setting.hpp"
#include "offload/operation.hpp"
#include "runtime/runtime.hpp"

namespace {

constexpr int mebibyte = (1 << 20) / sizeof(double);

void set(std::string_view name, std::string_view value) {
  const auto& all = vb::Setting::all();
  ASSERT_TRUE((*std::ranges::find(all, name, &vb::Setting::name))->parse(value));
}

TEST(Offload, AMebibyteFinishesWhileEveryRankSleeps) {
  const std::uint64_t p = size_of();
  // The counters below see only messages, so this communicator gets no segment.
  set("coll_shared_after", "-1");
  MPI_Comm comm = MPI_COMM_NULL;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  OK(MPI_Barrier(comm));
  set("coll_shared_after", "32");
  for (const Which which : all_six) {
    SCOPED_TRACE(int(which));
    Operation operation({which, mebibyte, false, false, size_of() - 1, comm});
    const Tally finished("coll_offloaded"), in_node("shm_rendezvous_bytes"), short_in_node("shm_eager_bytes");
    const Tally read("coll_offload_rdma_bytes"), copied("coll_offload_copied_bytes");
    const Tally by_adapter("verbs_rdma_bytes"), by_ucx("ucx_rdma_bytes");
    operation.call(Way::nonblocking);
    ASSERT_TRUE(sleep_until(finished, 1));
    const std::vector<double> on_waking = operation.receive;
    const std::uint64_t read_asleep = read(), copied_asleep = copied();
    EXPECT_EQ(by_adapter() + by_ucx(), read_asleep);
    const std::uint64_t through_shm = in_node() + short_in_node();

    int flag = 0;
    OK(MPI_Test(&operation.request, &flag, MPI_STATUS_IGNORE));
    ASSERT_TRUE(flag);
    EXPECT_EQ(std::memcmp(on_waking.data(), operation.receive.data(), on_waking.size() * sizeof(double)), 0);
    operation.expect_result();
    const bool rdma = vb::runtime::rdma_netmod() != nullptr;
    const std::uint64_t blocks = which == Which::barrier     ? 0
                                 : which >= Which::allgather ? p * (p - 1)
                                                             : p - 1;
    EXPECT_GE(total(read_asleep + copied_asleep), blocks << 20);
    // Only what stays on a node is copied, and a short last step.
    EXPECT_LE(total(copied_asleep), total(through_shm) + (rdma ? 8192 * p : 0));
    EXPECT_EQ(total(read_asleep) > 0, rdma && which != Which::barrier);
  }
  OK(MPI_Comm_free(&comm));
}

TEST(Offload, ResultsHaveTheBitsOfTheBlockingCalls) {
  const Tally finished("coll_offloaded");
  int calls = 0;
  for (const Which which : all_six) {
    // 1025 doubles are just too many for one message; a vector of 9001 is split among the ranks.
    for (Shape shape : std::initializer_list<Shape>{{which, 0},
                                                    {which, 1, true, true},
                                                    {which, 1025, false, true},
                                                    {which, 1025, true, false},
                                                    {which, 1025, true, true},
                                                    {which, which >= Which::allgather ? 2001 : 9001}}) {
      shape.root = (calls++ + int(which)) % size_of();
      Operation once(shape), again(shape);
      once.call(Way::nonblocking);
      again.call(Way::persistent);
      again.fill(1);
      OK(MPI_Start(&again.request));
      OK(MPI_Wait(&once.request, MPI_STATUS_IGNORE));
      OK(MPI_Wait(&again.request, MPI_STATUS_IGNORE));
      once.expect_result();
      again.expect_result(1);
      OK(MPI_Request_free(&again.request));
    }
  }
  EXPECT_TRUE(sleep_until(finished, 2 * calls));
}

TEST(Offload, ManyOnFreedCommunicatorsFinishInAnyOrder) {
  std::array<MPI_Comm, 2> comms{};
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  std::mt19937 same(7), own(rank_in());
  std::deque<Operation> operations;
  for (int i = 0; i < 36; ++i) {
    const int count = same() % 2 == 0 ? 3 : 2000 + i;
    const Shape shape{all_six[same() % 6], count, i % 3 == 0, i % 5 == 0, i % size_of(), comms[same() % 2]};
    operations.emplace_back(shape, i).call(i % 9 == 8 ? Way::blocking : Way::nonblocking);
  }
  for (MPI_Comm& comm : comms) OK(MPI_Comm_free(&comm));
  std::vector<MPI_Request> requests;
  for (const Operation& operation : operations) requests.push_back(operation.request);
  std::shuffle(requests.begin(), requests.end(), own);
  for (MPI_Request& request : requests) OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  int seed = 0;
  for (Operation& operation : operations) {
    operation.comm = MPI_COMM_WORLD;
    operation.expect_result(seed++);
  }
}

TEST(Offload, PersistentCallsStartInDifferentOrders) {
  std::deque<Operation> operations;
  std::vector<MPI_Request> requests;
  for (const Which which : all_six) {
    operations.emplace_back(Shape{which, 3001}).call(Way::persistent);
    requests.push_back(operations.back().request);
  }
  std::rotate(requests.begin(), requests.begin() + rank_in() % 6, requests.end());
  for (const int seed : {1, 2}) {
    for (Operation& operation : operations) operation.fill(seed);
    OK(MPI_Startall(6, requests.data()));
    OK(MPI_Waitall(6, requests.data(), MPI_STATUSES_IGNORE));
  }
  for (Operation& operation : operations) {
    operation.expect_result(2);
    OK(MPI_Request_free(&operation.request));
  }
}

// Each rank in turn is late. It enters only after all others have said that theirs has not finished.
TEST(Offload, NoBarrierFinishesBeforeItsLastRankEnters) {
  for (int late = 0; late < size_of(); ++late) {
    std::array<MPI_Request, 3> requests{};
    const Tally finished("coll_offloaded");
    for (int i = 0; i < (rank_in() == late ? 2 : 3); ++i) OK(MPI_Ibarrier(MPI_COMM_WORLD, &requests[i]));
    ASSERT_TRUE(sleep_until(finished, 2));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(finished(), 2U);
    for (int other = 0; other < size_of(); ++other) {
      if (rank_in() == late && other != late) {
        OK(MPI_Recv(nullptr, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
      }
    }
    OK(rank_in() == late ? MPI_Ibarrier(MPI_COMM_WORLD, &requests[2])
                         : MPI_Send(nullptr, 0, MPI_INT, late, 0, MPI_COMM_WORLD));
    ASSERT_TRUE(sleep_until(finished, 3));
    OK(MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE));
  }
}

TEST(Offload, ARootCannotRunFarAhead) {
  constexpr std::size_t size = 1024;
  std::vector<MPI_Request> requests(2400);
  std::vector<char> values(requests.size() * size, rank_in() == 0 ? 7 : 0);
  const auto start_all = [&] {
    for (std::size_t i = 0; i < requests.size(); ++i)
      OK(MPI_Ibcast(&values[i * size], size, MPI_CHAR, 0, MPI_COMM_WORLD, &requests[i]));
  };
  set("unexpected_limit", "16K");
  MPI_Comm other = MPI_COMM_NULL;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &other));
  const Tally finished("coll_offloaded");
  if (rank_in() == 0) {
    start_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_LE(finished(), requests.size() / 2);
  }
  OK(MPI_Barrier(other));
  if (rank_in() != 0) start_all();
  ASSERT_TRUE(sleep_until(finished, requests.size()));
  OK(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_EQ(std::ranges::count(values, 7), std::ssize(values));
  OK(MPI_Comm_free(&other));
  set("unexpected_limit", "256M");
}

TEST(Offload, AUsersOperationStaysOnTheUsersThread) {
  static const std::thread::id user = std::this_thread::get_id();
  const auto add = [](void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
    EXPECT_EQ(std::this_thread::get_id(), user);
    for (int i = 0; i < *count; ++i) static_cast<int*>(inout)[i] += static_cast<int*>(in)[i];
  };
  MPI_Op op = MPI_OP_NULL;
  OK(MPI_Op_create(add, 1, &op));
  const Tally finished("coll_offloaded");
  int sum = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD, &request));
  OK(MPI_Op_free(&op));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(sum, size_of());
  EXPECT_EQ(finished(), 0U);
}

TEST(Offload, ADisagreementAboutTheSizeIsReportedAndOverrunsNothing) {
  for (const auto& [sent, expected] : {std::pair{5, 3}, {3000, 3}, {3, 3000}, {3000, 2000}, {3000, 0}}) {
    const bool root = rank_in() == 0;
    std::vector<double> data(3001, root ? 1 : 0);
    // Sizes this far apart would end a communicator's use of its shared memory.
    MPI_Comm comm = MPI_COMM_NULL;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    MPI_Request request = MPI_REQUEST_NULL;
    OK(MPI_Ibcast(data.data(), root ? sent : expected, MPI_DOUBLE, 0, comm, &request));
    const int code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    OK(MPI_Comm_free(&comm));
    EXPECT_GE(total(class_of(code) == MPI_ERR_TRUNCATE ? 1 : 0), 1U);
    EXPECT_EQ(data[expected], root ? 1 : 0);
  }
}

// Ranks 0 and 2 share a node, and rank 1 is on another. Every series gets its segment at its first call.
TEST(Stages, InsideANodeGoThroughSharedMemory) {
  for (const char* background : {"always", "off"}) {
    set("coll_offload", background);
    for (const Which which : {Which::barrier, Which::bcast, Which::reduce, Which::allreduce}) {
      for (const Way way : {Way::nonblocking, Way::persistent}) {
        SCOPED_TRACE(testing::Message() << background << ' ' << int(which) << ' ' << int(way));
        Operation operation({which, 3000});
        const auto run = [&](int seed) {
          operation.fill(seed);
          if (way == Way::nonblocking || seed == 0) operation.call(way);
          if (way == Way::persistent) MPI_Start(&operation.request);
          OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
        };
        run(0);
        const Tally flags("coll_shared_flag_reads");
        run(1);
        EXPECT_GT(total(flags()), 0U);
        operation.expect_result(1);
        if (way == Way::persistent) MPI_Request_free(&operation.request);
      }
    }
  }
}

TEST(Stages, ACallThatWaitsForTheNetworkKeepsNoLaterOneFromIt) {
  for (const char* background : {"always", "off"}) {
    set("coll_offload", background);
    std::deque<Operation> operations;
    if (rank_in() == 1) MPI_Recv(nullptr, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 12; ++i)
      operations.emplace_back(Shape{i < 11 ? Which::allreduce : Which::reduce}).call(Way::nonblocking);
    if (rank_in() == 2) {
      OK(MPI_Wait(&operations.back().request, MPI_STATUS_IGNORE));
      OK(MPI_Send(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD));
    }
    for (Operation& operation : operations) OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
    for (const Operation& operation : operations) operation.expect_result();
  }
}

// With a timeout of a millisecond the service thread would wake about 300 times.
TEST(Stages, TheServiceThreadSleepsUntilANeighbourWakesIt) {
  set("coll_offload", "always");
  for (int late = 0; late < size_of(); ++late) {
    Operation operation({Which::allreduce});
    const Tally finished("coll_offloaded"), wakeups("service_wakeups");
    if (rank_in() == late) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    operation.call(Way::nonblocking);
    ASSERT_TRUE(sleep_until(finished, 1));
    EXPECT_LT(wakeups(), 100U);
    OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
    operation.expect_result();
  }
}

TEST(Threads, EachDrivesACommunicatorOfItsOwn) {
  std::array<MPI_Comm, 3> comms{};
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  std::vector<std::jthread> threads;
  for (MPI_Comm& comm : comms) {
    threads.emplace_back([&comm] {
      for (int i = 0; i < 24; ++i) {
        Operation operation({all_six[i % 6], i < 12 ? 5 : 5000, false, i % 4 == 0, 0, comm}, i);
        operation.call(Way::nonblocking);
        OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
        operation.expect_result(i);
      }
      OK(MPI_Comm_free(&comm));
    });
  }
}

// The user's buffers are registered at init, and a reduction's scratch space in the first run.
TEST(Lab, PersistentStartsRegisterNothing) {
  for (const Which which : all_six) {
    for (const bool gaps : {false, true}) {
      SCOPED_TRACE(testing::Message() << int(which) << ", gaps " << gaps);
      Operation operation({which, 10'001, false, gaps});
      const Tally planned("coll_offload_planned_keys"), finished("coll_offloaded");
      operation.call(Way::persistent);
      EXPECT_EQ(planned() > 0, !operation.gaps && which != Which::barrier);
      const Tally read("coll_offload_rdma_bytes"), offered("coll_offload_offered_keys");
      for (const int start : {1, 2, 3}) {
        operation.fill(start);
        const Tally made("verbs_registrations");
        OK(MPI_Start(&operation.request));
        ASSERT_TRUE(sleep_until(finished, start));
        OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
        if (start > 1 || (which != Which::reduce && which != Which::allreduce && which != Which::allgather)) {
          EXPECT_EQ(made(), 0U);
        }
      }
      // A rank whose doubles have gaps asks for copies instead.
      const bool has_reads = total(read()) > 0, has_keys = total(offered()) > 0;
      EXPECT_TRUE(gaps || (has_reads == (which != Which::barrier) && has_keys == has_reads));
      operation.expect_result(3);
      OK(MPI_Request_free(&operation.request));
    }
  }
}

TEST(Lab, LongBlocksWithGapsAreReadInPlace) {
  constexpr int blocks = 8, block = 4096;
  std::vector<char> data(2 * blocks * block, rank_in() == 0 ? 1 : 0);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  OK(MPI_Type_vector(blocks, block, 2 * block, MPI_CHAR, &type));
  OK(MPI_Type_commit(&type));
  const Tally read("coll_offload_rdma_bytes"), packed("verbs_bytes_copied");
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Ibcast(data.data(), 1, type, 0, MPI_COMM_WORLD, &request));
  OK(MPI_Type_free(&type));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_LT(packed(), std::size_t{block});
  EXPECT_EQ(std::ranges::count(data, 1), (rank_in() == 0 ? 2 : 1) * blocks * block);
  EXPECT_EQ(total(read()), std::size_t{blocks} * block);
}

TEST(Lab, APersistentCallSurvivesAChangeOfAlgorithm) {
  Operation operation({Which::allreduce, 10'001});
  operation.call(Way::persistent);
  set("coll_allreduce", "doubling");
  OK(MPI_Start(&operation.request));
  OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
  operation.expect_result();
  set("coll_allreduce", "auto");
  OK(MPI_Request_free(&operation.request));
}

TEST(Lab, TheSettingTurnsItOff) {
  set("coll_offload", "off");
  const Tally read("coll_offload_rdma_bytes"), finished("coll_offloaded");
  Operation operation({Which::alltoall, 20'000});
  operation.call(Way::nonblocking);
  OK(MPI_Wait(&operation.request, MPI_STATUS_IGNORE));
  set("coll_offload", "on");
  EXPECT_EQ(read() + finished(), 0U);
}

// Root ignores the limit on locked memory, unless it gives that right up before other threads start.
const bool obeys_memlock = [] {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  syscall(SYS_capget, &header, sets.data());
  sets[0].effective &= ~(1U << CAP_IPC_LOCK);
  return syscall(SYS_capset, &header, sets.data()) == 0;
}();

TEST(Unregistered, OneRanksStepsGoByMessages) {
  ASSERT_TRUE(obeys_memlock);
  const rlimit one_page{4096, 4096};
  ASSERT_TRUE(rank_in() != 1 || setrlimit(RLIMIT_MEMLOCK, &one_page) == 0);
  for (const Which which : all_six) {
    Operation once({which, 10'001}), again({which, 10'001, false, true, 1});
    const Tally copied("coll_offload_copied_bytes");
    once.call(Way::nonblocking);
    again.call(Way::persistent);
    OK(MPI_Start(&again.request));
    for (Operation* operation : {&once, &again}) {
      OK(MPI_Wait(&operation->request, MPI_STATUS_IGNORE));
      operation->expect_result();
    }
    OK(MPI_Request_free(&again.request));
    EXPECT_EQ(total(copied()) > 0, which != Which::barrier);
  }
}

// The atomics that all ranks need for some barriers. A communicator's first only sets the count up.
std::uint64_t atomics_in(int barriers) {
  std::vector<MPI_Request> requests(barriers);
  const Tally atomics("verbs_atomics"), finished("coll_offloaded");
  for (MPI_Request& request : requests) MPI_Ibarrier(MPI_COMM_WORLD, &request);
  EXPECT_TRUE(sleep_until(finished, barriers));
  EXPECT_EQ(MPI_Waitall(barriers, requests.data(), MPI_STATUSES_IGNORE), MPI_SUCCESS);
  return total(atomics());
}

TEST(Atomics, CountTheNodesOfABarrier) {
  atomics_in(1);
  EXPECT_EQ(atomics_in(10), 30U);
}

TEST(NoAtomics, BarriersSendMessagesInstead) {
  atomics_in(1);
  EXPECT_EQ(atomics_in(10), 0U);
}

}  // namespace
