#include <algorithm>
#include <array>
#include <numeric>

#include "pt2pt/common.hpp"

namespace {

#define SELF MPI_COMM_SELF

// Three receives from this process, of tags 0 to 2, behind a null request.
class Completion : public testing::Test {
 protected:
  Completion() {
    for (int tag = 0; tag < 3; ++tag) MPI_Irecv(&values[tag], 1, MPI_INT, 0, tag, SELF, &requests[tag + 1]);
  }
  static void satisfy(int tag, int count = 1) {
    const int pair[2] = {10 + tag, 0};
    OK(MPI_Ssend(pair, count, MPI_INT, 0, tag, SELF));
  }
  int values[3] = {};
  MPI_Request requests[4] = {MPI_REQUEST_NULL};
  MPI_Status statuses[4] = {};
  int indices[4] = {};
  int index = -1, flag = -1, count = -1;
};

TEST_F(Completion, Any) {
  OK(MPI_Testany(4, requests, &index, &flag, statuses));
  EXPECT_EQ(flag, 0);
  EXPECT_EQ(index, MPI_UNDEFINED);
  satisfy(1);
  OK(MPI_Request_get_status_any(4, requests, &index, &flag, statuses));
  EXPECT_EQ(index, 2);
  OK(MPI_Request_get_status(requests[2], &flag, statuses));
  EXPECT_EQ(flag, 1);
  OK(MPI_Waitany(4, requests, &index, statuses));
  EXPECT_EQ(index, 2);
  EXPECT_EQ(statuses[0].MPI_TAG, 1);
  EXPECT_EQ(requests[2], MPI_REQUEST_NULL);
  for (const int tag : {2, 0}) {
    satisfy(tag);
    OK(MPI_Testany(4, requests, &index, &flag, statuses));
    EXPECT_EQ(index, tag + 1);
    EXPECT_EQ(values[tag], 10 + tag);
  }
  OK(MPI_Testany(4, requests, &index, &flag, statuses));
  EXPECT_EQ(flag, 1);
  EXPECT_EQ(index, MPI_UNDEFINED);
  EXPECT_EQ(statuses[0].MPI_SOURCE, MPI_ANY_SOURCE);
}

TEST_F(Completion, Some) {
  OK(MPI_Testsome(4, requests, &count, indices, statuses));
  EXPECT_EQ(count, 0);
  satisfy(0);
  satisfy(2);
  OK(MPI_Request_get_status_some(4, requests, &count, indices, statuses));
  EXPECT_EQ(count, 2);
  statuses[1].MPI_ERROR = -1;
  OK(MPI_Waitsome(4, requests, &count, indices, statuses));
  ASSERT_EQ(count, 2);
  EXPECT_EQ(statuses[1].MPI_ERROR, MPI_SUCCESS);
  EXPECT_EQ(indices[1], 3);
  EXPECT_EQ(statuses[1].MPI_TAG, 2);
  satisfy(1);
  OK(MPI_Testsome(4, requests, &count, indices, MPI_STATUSES_IGNORE));
  EXPECT_EQ(count, 1);
  OK(MPI_Waitsome(4, requests, &count, indices, statuses));
  EXPECT_EQ(count, MPI_UNDEFINED);
}

TEST_F(Completion, AllWithOneFailure) {
  satisfy(0);
  satisfy(1, 2);
  OK(MPI_Testall(4, requests, &flag, statuses));
  EXPECT_EQ(flag, 0);
  OK(MPI_Request_get_status_all(2, requests, &flag, statuses));
  EXPECT_EQ(flag, 1);
  EXPECT_NE(requests[1], MPI_REQUEST_NULL);
  satisfy(2);
  EXPECT_EQ(MPI_Waitall(4, requests, statuses), MPI_ERR_IN_STATUS);
  for (int i = 0; i < 4; ++i) {
    FAILS_WITH(i == 2 ? MPI_ERR_TRUNCATE : MPI_SUCCESS, statuses[i].MPI_ERROR);
    EXPECT_EQ(requests[i], MPI_REQUEST_NULL);
  }
}

TEST(Status, FieldsReadBack) {
  MPI_Status status{};
  int source = 0;
  int tag = 0;
  int error = 0;
  OK(MPI_Status_set_source(&status, 3));
  OK(MPI_Status_set_tag(&status, 4));
  OK(MPI_Status_set_error(&status, 5));
  OK(MPI_Status_set_cancelled(&status, 1));
  OK(MPI_Status_get_source(&status, &source));
  OK(MPI_Status_get_tag(&status, &tag));
  OK(MPI_Status_get_error(&status, &error));
  EXPECT_EQ((std::array{source, tag, error}), (std::array{3, 4, 5}));
  EXPECT_TRUE(was_cancelled(status));
}

TEST(Buffered, TheNearestBufferIsChargedUntilTheMessageLeaves) {
  constexpr int size = 300000;  // Too long to leave before its receive.
  Data process_buffer(size + MPI_BSEND_OVERHEAD);
  Data comm_buffer(std::size_t{2} * (size + MPI_BSEND_OVERHEAD));
  Data out = pattern(size, 1);
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Bsend(out.data(), size, MPI_BYTE, 0, 0, SELF));
  OK(MPI_Buffer_attach_c(process_buffer.data(), std::ssize(process_buffer)));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Buffer_attach(comm_buffer.data(), 1));
  OK(MPI_Comm_attach_buffer(WORLD, comm_buffer.data(), static_cast<int>(comm_buffer.size())));

  MPI_Request requests[3];
  OK(MPI_Bsend(out.data(), size, MPI_BYTE, 0, 0, SELF));
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Bsend(out.data(), size, MPI_BYTE, 0, 0, SELF));
  OK(MPI_Bsend_c(out.data(), size, MPI_BYTE, right(), 0, WORLD));
  OK(MPI_Ibsend(out.data(), size, MPI_BYTE, right(), 0, WORLD, &requests[0]));
  OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
  std::ranges::fill(out, 0);
  OK(MPI_Buffer_iflush(&requests[1]));
  OK(MPI_Comm_iflush_buffer(WORLD, &requests[2]));
  int index = 0;
  int flushed = 1;
  OK(MPI_Testany(3, requests, &index, &flushed, MPI_STATUS_IGNORE));
  EXPECT_EQ(flushed, 0);
  OK(MPI_Barrier(WORLD));

  for (MPI_Comm comm : {SELF, WORLD, WORLD}) {
    OK(MPI_Recv(out.data(), size, MPI_BYTE, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE));
    EXPECT_TRUE(out == pattern(size, 1));
  }
  OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
  OK(MPI_Buffer_flush());
  OK(MPI_Comm_flush_buffer(WORLD));
  void* address = nullptr;
  MPI_Count length = 0;
  OK(MPI_Comm_detach_buffer_c(WORLD, &address, &length));
  EXPECT_EQ(address, comm_buffer.data());
  OK(MPI_Buffer_detach_c(&address, &length));
  EXPECT_EQ(length, std::ssize(process_buffer));
}

TEST(Threads, ASessionsBufferServesItsCommunicators) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
  OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
  OK(MPI_Comm_create_from_group(group, "buffered", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
  OK(MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0));
  Data data = pattern(300000, 2);
  FAILS_WITH(MPI_ERR_BUFFER, MPI_Bsend(data.data(), 300000, MPI_BYTE, right(), 0, WORLD));
  OK(MPI_Bsend(data.data(), 300000, MPI_BYTE, right(), 0, comm));
  MPI_Request flush;
  OK(MPI_Session_iflush_buffer(session, &flush));
  Data in(data.size());
  OK(MPI_Recv(in.data(), 300000, MPI_BYTE, left(), 0, comm, MPI_STATUS_IGNORE));
  EXPECT_TRUE(in == data);
  OK(MPI_Wait(&flush, MPI_STATUS_IGNORE));
  OK(MPI_Session_flush_buffer(session));
  void* address = nullptr;
  int size = -1;
  OK(MPI_Session_detach_buffer(session, &address, &size));
  EXPECT_EQ(address, MPI_BUFFER_AUTOMATIC);
  OK(MPI_Comm_free(&comm));
  OK(MPI_Group_free(&group));
  OK(MPI_Session_finalize(&session));
}

TEST(Partitioned, AnyTwoPartitioningsInAnyOrder) {
  std::vector<int> out(40);
  std::vector<int> in(40);
  MPI_Request send;
  MPI_Request receive;
  OK(MPI_Psend_init(out.data(), 5, 8, MPI_INT, right(), 6, WORLD, MPI_INFO_NULL, &send));
  OK(MPI_Precv_init(in.data(), 8, 5, MPI_INT, left(), 6, WORLD, MPI_INFO_NULL, &receive));
  FAILS_WITH(MPI_ERR_REQUEST, MPI_Pready(0, send));
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 40; ++i) out[i] = 3 * i + round;
    OK(MPI_Start(&send));
    OK(MPI_Start(&receive));
    const int first[] = {2, 0, 4};
    OK(MPI_Pready_list(3, first, send));
    FAILS_WITH(MPI_ERR_REQUEST, MPI_Pready(2, send));
    FAILS_WITH(MPI_ERR_ARG, MPI_Pready(5, send));
    int arrived = 0;
    while (arrived == 0) OK(MPI_Parrived(receive, 0, &arrived));
    OK(MPI_Parrived(receive, 1, &arrived));
    EXPECT_EQ(arrived, 0);
    OK(MPI_Barrier(WORLD));
    OK(MPI_Pready(1, send));
    while (arrived == 0) OK(MPI_Parrived(receive, 1, &arrived));
    EXPECT_EQ(in[9], 27 + round);
    OK(MPI_Pready_range(3, 3, send));
    MPI_Status status;
    OK(MPI_Wait(&receive, &status));
    OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    EXPECT_EQ(in, out);
    EXPECT_EQ(count_of(status, MPI_INT), 40);
    EXPECT_EQ(status.MPI_TAG, 6);
  }
  OK(MPI_Request_free(&send));
  OK(MPI_Request_free(&receive));
}

TEST(Partitioned, AnEmptyPartitionArrivesOnlyOnceItIsReady) {
  MPI_Request requests[2];
  OK(MPI_Psend_init(nullptr, 4, 0, MPI_INT, 0, 0, SELF, MPI_INFO_NULL, &requests[0]));
  OK(MPI_Precv_init(nullptr, 2, 0, MPI_INT, 0, 0, SELF, MPI_INFO_NULL, &requests[1]));
  const auto arrived = [&](int partition) {
    int flag = 0;
    for (int i = 0; i < 100 && flag == 0; ++i) MPI_Parrived(requests[1], partition, &flag);
    return flag != 0;
  };
  for (int round = 0; round < 2; ++round) {
    OK(MPI_Start(&requests[1]));
    EXPECT_FALSE(arrived(0) || arrived(1));
    OK(MPI_Start(&requests[0]));
    OK(MPI_Pready_range(1, 3, requests[0]));
    while (!arrived(1)) continue;
    EXPECT_FALSE(arrived(0));
    OK(MPI_Pready(0, requests[0]));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  }
  for (MPI_Request& request : requests) OK(MPI_Request_free(&request));
}

TEST(Partitioned, NullPeersAndRequestsThatNeverStart) {
  int value = 1;
  MPI_Request requests[2];
  for (const int peer : {int{MPI_PROC_NULL}, 0}) {
    OK(MPI_Precv_init(&value, 1, 1, MPI_INT, peer, 0, SELF, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Psend_init(&value, 1, 1, MPI_INT, peer, 0, SELF, MPI_INFO_NULL, &requests[1]));
    if (peer == MPI_PROC_NULL) {
      MPI_Status statuses[2];
      OK(MPI_Startall(2, requests));
      OK(MPI_Pready(0, requests[1]));
      OK(MPI_Waitall(2, requests, statuses));
      EXPECT_EQ(statuses[0].MPI_SOURCE, MPI_PROC_NULL);
    }
    OK(MPI_Request_free(&requests[0]));
    OK(MPI_Request_free(&requests[1]));
  }
}

// The state and callbacks of a generalized request that its third poll or wait completes.
struct Job {
  MPI_Request request = MPI_REQUEST_NULL;
  int polls = 0, waits = 0, frees = 0, cancels = 0, verdict = MPI_SUCCESS;

  static int query(void* state, MPI_Status* status) {
    status->MPI_TAG = 42;
    MPI_Status_set_elements(status, MPI_INT, 3);
    return static_cast<Job*>(state)->verdict;
  }
  static int free(void* state) { return ++static_cast<Job*>(state)->frees, MPI_SUCCESS; }
  static int cancel(void* state, int /*complete*/) {
    return ++static_cast<Job*>(state)->cancels, MPI_SUCCESS;
  }
  static int poll(void* state, MPI_Status* /*status*/) {
    auto& job = *static_cast<Job*>(state);
    return ++job.polls + job.waits == 3 ? MPI_Grequest_complete(job.request) : MPI_SUCCESS;
  }
  static int wait(int /*count*/, void** states, double /*timeout*/, MPI_Status* /*status*/) {
    auto& job = *static_cast<Job*>(states[0]);
    return job.polls + ++job.waits == 3 ? MPI_Grequest_complete(job.request) : MPI_SUCCESS;
  }
};

TEST(Generalized, CallbacksRunInTheStandardsOrder) {
  Job job;
  int done = 1;
  MPI_Status status;
  OK(MPI_Grequest_start(Job::query, Job::free, Job::cancel, &job, &job.request));
  OK(MPI_Test(&job.request, &done, &status));
  EXPECT_EQ(done, 0);
  OK(MPI_Cancel(&job.request));
  OK(MPI_Grequest_complete(job.request));
  EXPECT_EQ(job.frees, 0);
  job.verdict = MPI_ERR_IO;
  FAILS_WITH(MPI_ERR_IO, MPI_Wait(&job.request, &status));
  EXPECT_EQ(status.MPI_TAG, 42);
  EXPECT_EQ(count_of(status, MPI_INT), 3);
  EXPECT_EQ(job.cancels, 1);
  EXPECT_EQ(job.frees, 1);

  OK(MPI_Grequest_start(Job::query, Job::free, Job::cancel, &job, &job.request));
  MPI_Request copy = job.request;
  OK(MPI_Request_free(&copy));
  EXPECT_EQ(job.frees, 1);
  OK(MPI_Grequest_complete(job.request));
  EXPECT_EQ(job.frees, 2);
}

TEST(Generalized, ProgressDrivesPollAndWaitCallbacks) {
  Job waited;
  OK(MPIX_Grequest_start(Job::query, Job::free, Job::cancel, Job::poll, Job::wait, &waited, &waited.request));
  MPI_Request copy = waited.request;
  OK(MPI_Wait(&copy, MPI_STATUS_IGNORE));
  EXPECT_GT(waited.waits, 0);
  EXPECT_EQ(waited.frees, 1);

  Job polled;
  OK(MPIX_Grequest_start(Job::query, Job::free, Job::cancel, Job::poll, nullptr, &polled, &polled.request));
  for (int found = 0; polled.polls < 3;) OK(MPI_Iprobe(0, 0, SELF, &found, MPI_STATUS_IGNORE));
  int done = 0;
  OK(MPI_Test(&polled.request, &done, MPI_STATUS_IGNORE));
  EXPECT_EQ(done, 1);
  EXPECT_EQ(polled.polls, 3);
}

}  // namespace
