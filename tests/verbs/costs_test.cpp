// What a message between two nodes costs, counted since it cannot be timed here. The first round of each test
// makes the connection, the requests and the registrations; the others are judged.
#include <fstream>
#include <span>
#include <thread>

#include "pt2pt/common.hpp"

namespace {

thread_local std::size_t allocations = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t nmemb, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#pragma GCC visibility push(default)
void* malloc(std::size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(std::size_t nmemb, std::size_t size) { return ++allocations, __libc_calloc(nmemb, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) {
  return ++allocations, __libc_memalign(alignment, size);
}
#pragma GCC visibility pop
}

namespace {

// By the device's own count, acknowledgements included.
std::uint64_t packets_sent() {
  // The kernel answers from its last reading for 10 ms, rounded up to its ticks.
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  std::uint64_t count = 0;
  std::ifstream("/sys/class/infiniband/rxe" + std::to_string(rank_in()) + "/ports/1/hw_counters/sent_pkts") >>
      count;
  return count;
}

TEST(Costs, TheLibrarysAllocationsAreSeen) {
  const std::size_t before = allocations;
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  EXPECT_GT(allocations, before);
  MPI_Info_free(&info);
}

// By polling: a wait that goes to sleep allocates its list of descriptors.
void finish(std::span<MPI_Request> requests) {
  for (int done = 0; done == 0;)
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE);
}

// Rank 1 posts its receives and gives a sign; rank 0 sends; rank 1 gives another sign.
void stream(decltype(MPI_Isend) send, Data& data, std::span<MPI_Request> requests) {
  const int size = static_cast<int>(data.size() / requests.size());
  const auto sign = [] {
    MPI_Request request = MPI_REQUEST_NULL;
    rank_in() == 1 ? MPI_Isend(nullptr, 0, MPI_BYTE, 0, 0, WORLD, &request)
                   : MPI_Irecv(nullptr, 0, MPI_BYTE, 1, 0, WORLD, &request);
    finish({&request, 1});
  };
  if (rank_in() == 0) sign();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    rank_in() == 0 ? send(&data[i * size], size, MPI_BYTE, 1, 0, WORLD, &requests[i])
                   : MPI_Irecv(&data[i * size], size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
  }
  if (rank_in() == 1) sign();
  finish(requests);
  sign();
}

TEST(Costs, ASmallMessageIsOnePacketWithNoAllocationOrRegistration) {
  constexpr std::size_t count = 320;
  std::vector<MPI_Request> requests(count);
  Data data(8192);  // No datagram is that long, so the exchange waits for the connection.
  OK(MPI_Sendrecv_replace(data.data(), data.size(), MPI_BYTE, 1 - rank_in(), 0, 1 - rank_in(), 0, WORLD,
                          MPI_STATUS_IGNORE));
  data.resize(count);
  stream(MPI_Issend, data, requests);
  // A sign may come before its receive, and then takes a block that is kept for the next.
  for (const int tag : {1, 2}) {
    OK(MPI_Send(nullptr, 0, MPI_BYTE, rank_in(), tag, WORLD));
    OK(MPI_Probe(rank_in(), tag, WORLD, MPI_STATUS_IGNORE));
  }
  for (const int tag : {1, 2}) OK(MPI_Recv(nullptr, 0, MPI_BYTE, rank_in(), tag, WORLD, MPI_STATUS_IGNORE));
  for (const int size : {8, 100, 900}) {
    SCOPED_TRACE(size);
    const Data expected = pattern(count * size, size);
    data = rank_in() == 0 ? expected : Data(expected.size());
    const Tally signalled("verbs_signalled"), messages("verbs_messages"), registered("verbs_registrations");
    const std::uint64_t packets_before = packets_sent();
    const std::size_t allocations_before = allocations;
    stream(MPI_Isend, data, requests);
    const std::size_t allocated = allocations - allocations_before;
    EXPECT_TRUE(data == expected);
    EXPECT_LE(allocated, 3U);  // In all. With other timing, a pool or a queue may reach a new depth.
    EXPECT_EQ(registered(), 0U);
    if (rank_in() == 1) continue;
    EXPECT_EQ(messages(), count);
    EXPECT_LE(signalled(), count / 16);
    // A few more acknowledge rank 1's signs and credits.
    EXPECT_NEAR(static_cast<double>(packets_sent() - packets_before), count + 8, 8);
  }
}

TEST(Costs, ALargeMessageFromAUsedBufferTakesTwoControlMessagesAndNoCopyOrRegistration) {
  constexpr int size = 1 << 20;
  Data data(size);
  for (int round = 0; round < 3; ++round) {
    const Data expected = pattern(size, round);
    if (rank_in() == 0) std::ranges::copy(expected, data.begin());
    const Tally messages("verbs_messages"), registered("verbs_registrations"), copied("verbs_bytes_copied"),
        read("verbs_rdma_bytes");
    OK(rank_in() == 0 ? MPI_Send(data.data(), size, MPI_BYTE, 1, 0, WORLD)
                      : MPI_Recv(data.data(), size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    EXPECT_TRUE(data == expected);
    EXPECT_EQ(registered(), round == 0 ? 1U : 0U);
    EXPECT_EQ(messages(), 1U);  // An offer one way, and its answer the other.
    EXPECT_LT(copied(), 100U);
    EXPECT_EQ(read(), rank_in() == 0 ? 0 : size);
  }
}

}  // namespace
