#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "pt2pt/common.hpp"

namespace {

template <class Send>
void pass_round_the_ring(Send send, bool post_first) {
  for (const int size : sizes) {
    const Data out = pattern(size, rank_in());
    Data in(size + 5, 0xEE);
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
    MPI_Status status;
    if (post_first) {
      OK(MPI_Irecv_c(in.data(), size + 5, MPI_BYTE, left(), size, WORLD, &receiving));
      OK(MPI_Barrier(WORLD));
      OK(send(out.data(), size, MPI_BYTE, right(), size, WORLD, &sending));
      OK(MPI_Wait(&receiving, &status));
    } else {
      OK(send(out.data(), size, MPI_BYTE, right(), size, WORLD, &sending));
      OK(MPI_Probe(left(), size, WORLD, &status));
      EXPECT_EQ(count_of(status), size);
      OK(MPI_Recv(in.data(), size + 5, MPI_BYTE, MPI_ANY_SOURCE, size, WORLD, &status));
    }
    OK(MPI_Wait(&sending, MPI_STATUS_IGNORE));
    EXPECT_EQ(sending, MPI_REQUEST_NULL);
    EXPECT_EQ(status.MPI_SOURCE, left());
    EXPECT_EQ(status.MPI_TAG, size);
    EXPECT_EQ(count_of(status), size);
    Data expected = pattern(size, left());
    expected.resize(size + 5, 0xEE);
    ASSERT_TRUE(in == expected) << size << " bytes";
  }
}

TEST(Transfer, NonblockingModesAtEverySize) {
  for (const bool post_first : {true, false}) {
    pass_round_the_ring(MPI_Isend, post_first);
    pass_round_the_ring(MPI_Issend_c, post_first);
  }
  pass_round_the_ring(MPI_Irsend, true);
}

TEST(Transfer, BlockingModesAtEverySize) {
  const auto blocking = [](auto send) {
    return [=](const void* data, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
               MPI_Request*) { return send(data, count, type, dest, tag, comm); };
  };
  pass_round_the_ring(blocking(MPI_Send), true);
  pass_round_the_ring(blocking(MPI_Ssend), true);
  pass_round_the_ring(blocking(MPI_Rsend_c), true);
}

TEST(Transfer, SynchronousSendWaitsForItsReceive) {
  int value = 5;
  MPI_Request request;
  int done = 1;
  OK(MPI_Issend(&value, 1, MPI_INT, right(), 0, WORLD, &request));
  OK(MPI_Probe(left(), 0, WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Barrier(WORLD));
  OK(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  EXPECT_EQ(done, 0);
  OK(MPI_Barrier(WORLD));
  int got = 0;
  OK(MPI_Recv(&got, 1, MPI_INT, left(), 0, WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(got, 5);
}

TEST(Transfer, TruncationWritesNothingPastTheBuffer) {
  for (const int size : sizes) {
    for (const bool post_first : {true, false}) {
      if (size == 0) continue;
      const int room = size * 2 / 3;
      const Data out = pattern(size, 1);
      Data in(size, 0xEE);
      MPI_Request sending;
      MPI_Request receiving;
      if (post_first) OK(MPI_Irecv(in.data(), room, MPI_BYTE, left(), 0, WORLD, &receiving));
      OK(MPI_Barrier(WORLD));
      OK(MPI_Isend(out.data(), size, MPI_BYTE, right(), 0, WORLD, &sending));
      if (!post_first) {
        OK(MPI_Probe(left(), 0, WORLD, MPI_STATUS_IGNORE));
        OK(MPI_Irecv(in.data(), room, MPI_BYTE, left(), 0, WORLD, &receiving));
      }
      const int code = MPI_Wait(&receiving, MPI_STATUS_IGNORE);
      FAILS_WITH(MPI_ERR_TRUNCATE, code);
      EXPECT_NE(message_of(code).find(std::to_string(size) + " bytes"), std::string::npos)
          << message_of(code);
      OK(MPI_Wait(&sending, MPI_STATUS_IGNORE));
      Data expected(out.begin(), out.begin() + room);
      expected.resize(size, 0xEE);
      ASSERT_TRUE(in == expected) << size << " bytes";
    }
  }
}

TEST(Transfer, ExchangesInEveryForm) {
  for (const int size : {0, 24, 9000, 300000}) {
    const Data mine = pattern(size, rank_in());
    const Data theirs = pattern(size, left());
    MPI_Status status;
    MPI_Request request;
    Data in(size);
    OK(MPI_Sendrecv(mine.data(), size, MPI_BYTE, right(), 1, in.data(), size, MPI_BYTE, left(), 1, WORLD,
                    &status));
    EXPECT_TRUE(in == theirs);
    in = mine;
    OK(MPI_Sendrecv_replace(in.data(), size, MPI_BYTE, right(), 2, left(), MPI_ANY_TAG, WORLD, &status));
    EXPECT_TRUE(in == theirs);
    EXPECT_EQ(status.MPI_TAG, 2);
    in.assign(size, 0);
    OK(MPI_Isendrecv(mine.data(), size, MPI_BYTE, right(), 3, in.data(), size, MPI_BYTE, left(), 3, WORLD,
                     &request));
    OK(MPI_Wait(&request, &status));
    EXPECT_TRUE(in == theirs);
    EXPECT_EQ(status.MPI_SOURCE, left());
    EXPECT_EQ(count_of(status), size);
    in = mine;
    OK(MPI_Isendrecv_replace(in.data(), size, MPI_BYTE, right(), 4, left(), 4, WORLD, &request));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    EXPECT_TRUE(in == theirs);
  }
}

TEST(Transfer, PersistentRequestsSendWhatTheBufferHoldsAtEachStart) {
  OK(MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0));
  for (const auto init : {MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init}) {
    for (const int size : {4, 300000}) {
      Data out(size);
      Data in(size);
      MPI_Request requests[2];
      OK(MPI_Recv_init(in.data(), size, MPI_BYTE, left(), 0, WORLD, &requests[0]));
      OK(init(out.data(), size, MPI_BYTE, right(), 0, WORLD, &requests[1]));
      for (int round = 0; round < 2; ++round) {
        std::ranges::copy(pattern(size, round), out.begin());
        OK(MPI_Start(&requests[0]));
        OK(MPI_Barrier(WORLD));
        OK(MPI_Startall(1, &requests[1]));
        FAILS_WITH(MPI_ERR_REQUEST, MPI_Start(&requests[1]));
        OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
        ASSERT_TRUE(in == out);
      }
      OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));  // Inactive.
      OK(MPI_Request_free(&requests[0]));
      OK(MPI_Request_free(&requests[1]));
    }
  }
  void* address = nullptr;
  int size = 0;
  OK(MPI_Buffer_detach(&address, &size));
  EXPECT_EQ(address, MPI_BUFFER_AUTOMATIC);
}

TEST(Transfer, NullPeersAndEmptyBuffers) {
  int value = 7;
  MPI_Status statuses[4];
  MPI_Request requests[4];
  OK(MPI_Isendrecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, &value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD,
                   &requests[0]));
  OK(MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, &requests[1]));
  OK(MPI_Recv_init(&value, 1, MPI_INT, MPI_PROC_NULL, 3, WORLD, &requests[2]));
  OK(MPI_Start(&requests[2]));
  MPI_Message message;
  OK(MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE));
  EXPECT_EQ(message, MPI_MESSAGE_NO_PROC);
  OK(MPI_Imrecv(&value, 1, MPI_INT, &message, &requests[3]));
  OK(MPI_Waitall(4, requests, statuses));
  OK(MPI_Request_free(&requests[2]));
  for (const MPI_Status& status : statuses) {
    EXPECT_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
    EXPECT_EQ(status.MPI_TAG, MPI_ANY_TAG);
    EXPECT_EQ(count_of(status), 0);
  }
  for (const auto send : {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend})
    OK(send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD));
  EXPECT_EQ(value, 7);
  OK(MPI_Sendrecv(nullptr, 0, MPI_INT, right(), 0, nullptr, 0, MPI_INT, left(), 0, WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Recv(nullptr, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE));
  OK(MPI_Waitall(0, nullptr, nullptr));
  OK(MPI_Startall(0, nullptr));
}

TEST(Transfer, CommunicatorAndTypeMayBeFreedWhileInUse) {
  constexpr int count = 100000;
  MPI_Comm comm;
  MPI_Datatype evens;
  OK(MPI_Comm_dup(WORLD, &comm));
  OK(MPI_Type_vector(count, 1, 2, MPI_INT, &evens));
  OK(MPI_Type_commit(&evens));
  std::vector<int> out(std::size_t{2} * count);
  std::iota(out.begin(), out.end(), 0);
  std::vector<int> in(out.size(), -1);
  MPI_Request requests[2];
  OK(MPI_Irecv(in.data(), 1, evens, left(), 0, comm, &requests[0]));
  OK(MPI_Isend(out.data(), 1, evens, right(), 0, comm, &requests[1]));
  OK(MPI_Type_free(&evens));
  OK(MPI_Comm_free(&comm));
  OK(MPI_Request_free(&requests[1]));
  OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
  OK(MPI_Barrier(WORLD));
  for (std::size_t i = 1; i < out.size(); i += 2) out[i] = -1;
  EXPECT_TRUE(in == out);
}

TEST(Transfer, BadArgumentsNameTheCallTheRankAndTheCause) {
  int value = 0;
  const int code = MPI_Send(&value, 1, MPI_INT, size_of(), 0, WORLD);
  FAILS_WITH(MPI_ERR_RANK, code);
  for (const std::string& part : {std::string("MPI_Send"), "rank " + std::to_string(rank_in()),
                                  "dest is " + std::to_string(size_of()), std::string("use 0 to")}) {
    EXPECT_NE(message_of(code).find(part), std::string::npos) << message_of(code);
  }
  FAILS_WITH(MPI_ERR_RANK, MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
  FAILS_WITH(MPI_ERR_RANK, MPI_Recv(&value, 1, MPI_INT, -7, 0, WORLD, MPI_STATUS_IGNORE));
  FAILS_WITH(MPI_ERR_TAG, MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
  FAILS_WITH(MPI_ERR_TAG, MPI_Probe(0, -9, WORLD, MPI_STATUS_IGNORE));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD));
  FAILS_WITH(MPI_ERR_COUNT, MPI_Send_c(&value, INT64_MAX, MPI_INT, 0, 0, WORLD));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
  FAILS_WITH(MPI_ERR_TYPE, MPI_Send(&value, 1, reinterpret_cast<MPI_Datatype>(WORLD), 0, 0, WORLD));
  FAILS_WITH(MPI_ERR_COMM, MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
  FAILS_WITH(MPI_ERR_COMM, MPI_Send(&value, 1, MPI_INT, 0, 0, reinterpret_cast<MPI_Comm>(&value)));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Send(nullptr, 1, MPI_INT, 0, 0, WORLD));
  FAILS_WITH(MPI_ERR_ARG, MPI_Isend(&value, 1, MPI_INT, 0, 0, WORLD, nullptr));

  MPI_Request request;
  OK(MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request));
  MPI_Request stale = request;
  OK(MPI_Send(&code, 1, MPI_INT, 0, 0, MPI_COMM_SELF));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  FAILS_WITH(MPI_ERR_REQUEST, MPI_Wait(&stale, MPI_STATUS_IGNORE));
  FAILS_WITH(MPI_ERR_REQUEST, MPI_Request_free(&request));
}

TEST(Transfer, CancelWithdrawsWhatNothingHasMatched) {
  for (const int size : {4, 300000}) {
    const Data first = pattern(size, 1);
    const Data second = pattern(size, 2);
    Data in(size);
    MPI_Request requests[3];
    MPI_Status statuses[3];
    OK(MPI_Irecv(in.data(), size, MPI_BYTE, MPI_ANY_SOURCE, 9, WORLD, &requests[0]));
    OK(MPI_Issend(first.data(), size, MPI_BYTE, right(), 0, WORLD, &requests[1]));
    OK(MPI_Issend(second.data(), size, MPI_BYTE, right(), 0, WORLD, &requests[2]));
    OK(MPI_Cancel(&requests[0]));
    OK(MPI_Cancel(&requests[1]));
    OK(MPI_Waitall(2, requests, statuses));
    EXPECT_TRUE(was_cancelled(statuses[0]));
    EXPECT_TRUE(was_cancelled(statuses[1]));
    OK(MPI_Barrier(WORLD));
    OK(MPI_Recv(in.data(), size, MPI_BYTE, left(), 0, WORLD, MPI_STATUS_IGNORE));
    EXPECT_TRUE(in == second);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Cancel(&requests[2]));  // Too late.
    OK(MPI_Wait(&requests[2], &statuses[2]));
    EXPECT_FALSE(was_cancelled(statuses[2]));
  }
}

TEST(Large, CountsPass32Bits) {
  constexpr MPI_Count count = (MPI_Count{1} << 31) + 4096;
  constexpr MPI_Count step = 4093;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(static_cast<std::uint8_t*>(calloc(count, 1)),
                                                             free);
  std::uint8_t* data = owner.get();
  // Only to spare the test half a million page faults.
  madvise(data - reinterpret_cast<std::uintptr_t>(data) % 4096, count, MADV_HUGEPAGE);
  if (rank_in() == 0) {
    for (MPI_Count i = count - 1; i >= 0; i -= step) data[i] = static_cast<std::uint8_t>(i % 251 + 1);
    OK(MPI_Send_c(data, count, MPI_UINT8_T, 1, 0, WORLD));
    return;
  }
  MPI_Status status;
  MPI_Count received = 0;
  OK(MPI_Recv_c(data, count, MPI_UINT8_T, 0, 0, WORLD, &status));
  OK(MPI_Get_count_c(&status, MPI_UINT8_T, &received));
  EXPECT_EQ(received, 2147487744);
  EXPECT_EQ(count_of(status, MPI_UINT8_T), MPI_UNDEFINED);
  for (MPI_Count i = count - 1; i >= 0; i -= step) ASSERT_EQ(data[i], i % 251 + 1) << i;
}

}  // namespace
