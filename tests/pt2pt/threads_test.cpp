// These need MPI_THREAD_MULTIPLE.
#include <set>
#include <thread>

#include "comm/comm.hpp"
#include "pt2pt/common.hpp"
#include "pt2pt/request.hpp"
#include "runtime/runtime.hpp"

namespace {

template <class Work>
void on_threads(int count, Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

void exchange_many(MPI_Comm comm, int tag) {
  for (int round = 0; round < 42; ++round) {
    const int size = sizes[(round + tag) % sizes.size()];
    const Data out = pattern(size, round + tag);
    Data in(size);
    MPI_Request request;
    MPI_Message message;
    OK((round % 3 == 0 ? MPI_Issend : MPI_Isend)(out.data(), size, MPI_BYTE, right(), tag, comm, &request));
    if (round % 2 == 0) {
      OK(MPI_Recv(in.data(), size, MPI_BYTE, left(), tag, comm, MPI_STATUS_IGNORE));
    } else {
      OK(MPI_Mprobe(MPI_ANY_SOURCE, tag, comm, &message, MPI_STATUS_IGNORE));
      OK(MPI_Mrecv_c(in.data(), size, MPI_BYTE, &message, MPI_STATUS_IGNORE));
    }
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    ASSERT_TRUE(in == out);
  }
}

vb::runtime::Channel& channel_of(MPI_Comm comm) {
  return *vb::find<vb::comm::Comm>(vb::handle_number(comm))->channel;
}

TEST(Threads, ShareOneCommunicator) {
  on_threads(3, [](int thread) { exchange_many(WORLD, thread); });
}

TEST(Threads, CommunicatorsSpreadOverChannels) {
  std::vector<MPI_Comm> comms(vb::runtime::channel_count());
  std::set<unsigned> channels;
  for (MPI_Comm& comm : comms) {
    OK(MPI_Comm_dup(WORLD, &comm));
    channels.insert(channel_of(comm).index);
  }
  EXPECT_EQ(channels.size(), comms.size());
  on_threads(static_cast<int>(comms.size()), [&](int thread) { exchange_many(comms[thread], 0); });
  for (MPI_Comm& comm : comms) OK(MPI_Comm_free(&comm));
}

TEST(Threads, OneChannelWorksWhileAnotherIsLocked) {
  MPI_Comm comms[2];
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(WORLD, &comm));
  ASSERT_NE(&channel_of(comms[0]), &channel_of(comms[1]));
  OK(MPI_Barrier(comms[1]));
  {
    const vb::Guard guard = channel_of(comms[0]).guard();
    on_threads(1, [&](int) { exchange_many(comms[1], 0); });
  }
  for (MPI_Comm& comm : comms) OK(MPI_Comm_free(&comm));
}

TEST(Threads, AWaitOnOneChannelAdvancesTheOthers) {
  MPI_Comm comms[2];
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(WORLD, &comm));
  const Data out = pattern(300000, 1);
  Data in(out.size());
  MPI_Request requests[2];
  OK(MPI_Irecv(in.data(), 300000, MPI_BYTE, left(), 0, comms[0], &requests[0]));
  OK(MPI_Issend(out.data(), 300000, MPI_BYTE, right(), 0, comms[0], &requests[1]));
  if (rank_in() == 0) OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  OK(MPI_Barrier(comms[1]));
  OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  EXPECT_TRUE(in == out);
  for (MPI_Comm& comm : comms) OK(MPI_Comm_free(&comm));
}

TEST(Threads, EachReadiesItsOwnPartition) {
  constexpr int size = 20000;
  const Data out = pattern(std::size_t{4} * size, 5);
  Data in(out.size());
  MPI_Request requests[2];
  OK(MPI_Psend_init(out.data(), 4, size, MPI_BYTE, right(), 0, WORLD, MPI_INFO_NULL, &requests[0]));
  OK(MPI_Precv_init(in.data(), 4, size, MPI_BYTE, left(), 0, WORLD, MPI_INFO_NULL, &requests[1]));
  OK(MPI_Startall(2, requests));
  on_threads(4, [&](int thread) {
    OK(MPI_Pready(thread, requests[0]));
    for (int arrived = 0; arrived == 0;) OK(MPI_Parrived(requests[1], thread, &arrived));
    EXPECT_EQ(in[thread * size + size - 1], out[thread * size + size - 1]);
  });
  OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  EXPECT_TRUE(in == out);
  for (MPI_Request& request : requests) OK(MPI_Request_free(&request));
}

TEST(Threads, AnotherThreadCompletesAGeneralizedRequest) {
  MPI_Request request;
  int result = 0;
  OK(MPI_Grequest_start(nullptr, nullptr, nullptr, nullptr, &request));
  const std::jthread worker([request, &result] {
    result = 9;
    MPI_Grequest_complete(request);
  });
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(result, 9);
}

// Over shm, a message to this rank is in its queue when the send returns.
TEST(Channels, ATestSeesAMessageOnAnyOfThem) {
  MPI_Comm comms[2];
  for (MPI_Comm& comm : comms) OK(MPI_Comm_dup(MPI_COMM_SELF, &comm));
  const auto channel_of = [](MPI_Comm comm) {
    return vb::find<vb::comm::Comm>(vb::handle_number(comm))->channel;
  };
  ASSERT_NE(channel_of(comms[0]), channel_of(comms[1]));
  MPI_Request requests[2];
  int index = 0, found = 0, indices[2];
  OK(MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, comms[0], &requests[0]));
  const auto send_to_second = [&] {
    // This makes the second channel look attended.
    for (int i = 0; i < 300; ++i) {
      for (MPI_Comm comm : comms) OK(MPI_Iprobe(0, 1, comm, &found, MPI_STATUS_IGNORE));
    }
    OK(MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, comms[1], &requests[1]));
    OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, comms[1]));
  };

  // The request that is tested is on the other channel, so only a look elsewhere takes the message.
  OK(MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, comms[1], &requests[1]));
  OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, comms[1]));
  for (int i = 0; i < 2; ++i) OK(MPI_Test(requests, &found, MPI_STATUS_IGNORE));
  EXPECT_TRUE(vb::find<vb::pt2pt::Request>(vb::handle_number(requests[1]))->done());
  OK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE));

  send_to_second();
  OK(MPI_Testany(2, requests, &index, &found, MPI_STATUS_IGNORE));
  EXPECT_EQ(index, 1);
  send_to_second();
  OK(MPI_Testsome(2, requests, &found, indices, MPI_STATUSES_IGNORE));
  EXPECT_EQ(found, 1);
  send_to_second();
  OK(MPI_Testall(2, requests, &found, MPI_STATUSES_IGNORE));
  EXPECT_TRUE(vb::find<vb::pt2pt::Request>(vb::handle_number(requests[1]))->done());
  OK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE));
  send_to_second();
  OK(MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, comms[0]));
  OK(MPI_Waitsome(2, requests, &found, indices, MPI_STATUSES_IGNORE));
  EXPECT_EQ(found, 2);
  for (MPI_Comm& comm : comms) OK(MPI_Comm_free(&comm));
}

}  // namespace
