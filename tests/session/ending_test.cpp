// What is still under way when a communicator, a session or the process ends. Each test is a job of its own.
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "comm/objects.hpp"

namespace {

// A message of each size in each way that leaves the application no request to wait for.
class Unattended {
 public:
  void send(MPI_Comm comm, int dest) {
    for (const int count : counts) {
      const auto data = [&] { return out_.emplace_back(count, count).data(); };
      OK(MPI_Isend(data(), count, MPI_INT, dest, 0, comm, &request_));
      OK(MPI_Request_free(&request_));
      OK(MPI_Ssend_init(data(), count, MPI_INT, dest, 0, comm, &request_));
      start_and_free();
      OK(MPI_Isendrecv(data(), count, MPI_INT, dest, 0, nullptr, 0, MPI_INT, MPI_PROC_NULL, 0, comm,
                       &request_));
      OK(MPI_Request_free(&request_));
      OK(MPI_Bsend(data(), count, MPI_INT, dest, 0, comm));
      OK(MPI_Psend_init(data(), 1, count, MPI_INT, dest, 0, comm, MPI_INFO_NULL, &request_));
      OK(MPI_Start(&request_));
      OK(MPI_Pready(0, request_));
      OK(MPI_Request_free(&request_));
    }
  }

  void receive(MPI_Comm comm, int source) {
    for (const int count : counts) {
      const auto room = [&] { return in_.emplace_back(count, 0).data(); };
      for (const int from : {source, int{MPI_ANY_SOURCE}}) {
        OK(MPI_Irecv(room(), count, MPI_INT, from, 0, comm, &request_));
        OK(MPI_Request_free(&request_));
      }
      OK(MPI_Recv_init(room(), count, MPI_INT, source, 0, comm, &request_));
      start_and_free();
      OK(MPI_Isendrecv(nullptr, 0, MPI_INT, MPI_PROC_NULL, 0, room(), count, MPI_INT, source, 0, comm,
                       &request_));
      OK(MPI_Request_free(&request_));
      OK(MPI_Precv_init(room(), 1, count, MPI_INT, source, 0, comm, MPI_INFO_NULL, &request_));
      start_and_free();
    }
  }

  // Rank 0 comes so late that the others have sent their queries.
  void pass_round(MPI_Comm comm) {
    const int rank = rank_in(comm), size = size_of(comm);
    OK(MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0));
    OK(MPI_Ibcast((rank == 0 ? out_ : in_).emplace_back(70'000, rank == 0 ? 70'000 : 0).data(), 70'000,
                  MPI_INT, 0, comm, &request_));
    OK(MPI_Request_free(&request_));
    if (rank == 0) usleep(300'000);
    send(comm, (rank + 1) % size);
    receive(comm, (rank + size - 1) % size);
  }

  // These have no partner.
  void leave_unmatched(MPI_Comm comm, int peer) {
    leave_receives(comm, peer);
    leave_send(comm, peer);
  }
  void leave_receives(MPI_Comm comm, int peer) {
    for (const int source : {peer, int{MPI_ANY_SOURCE}}) {
      OK(MPI_Irecv(nullptr, 0, MPI_INT, source, 1, comm, &request_));
      OK(MPI_Request_free(&request_));
    }
    OK(MPI_Precv_init(nullptr, 1, 0, MPI_INT, peer, 1, comm, MPI_INFO_NULL, &request_));
    start_and_free();
  }
  void leave_send(MPI_Comm comm, int peer) {
    OK(MPI_Issend(nullptr, 0, MPI_INT, peer, 2, comm, &request_));
    OK(MPI_Request_free(&request_));
  }

  // After the end, the buffers belong to the application again.
  void check() {
    for (Ints& buffer : out_) std::ranges::fill(buffer, -1);
    for (const Ints& buffer : in_) EXPECT_TRUE(buffer == Ints(buffer.size(), buffer.size())) << buffer.size();
  }

 private:
  static constexpr std::array counts{1, 20'000, 100'000};
  void start_and_free() {
    OK(MPI_Start(&request_));
    OK(MPI_Request_free(&request_));
  }
  std::deque<Ints> out_, in_;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

int next_in(MPI_Comm comm) { return (rank_in(comm) + 1) % size_of(comm); }

void open_session(MPI_Session& session, MPI_Comm& comm) {
  OwnedGroup group;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
  OK(MPI_Group_from_session_pset(session, "mpi://WORLD", group.out()));
  OK(MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
}

TEST(Ending, Finalize) {
  OK(MPI_Init(nullptr, nullptr));
  Unattended disconnected, freed, left;
  MPI_Comm comm;
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  disconnected.pass_round(comm);
  disconnected.leave_unmatched(comm, next_in(comm));
  OK(MPI_Comm_disconnect(&comm));
  disconnected.check();

  OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  left.leave_unmatched(MPI_COMM_WORLD, next_in(comm));
  // Only rank 1 keeps this communicator alive.
  if (rank_in() == 1) left.leave_unmatched(comm, 0);
  OK(MPI_Comm_free(&comm));
  OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  freed.pass_round(comm);
  OK(MPI_Comm_free(&comm));
  left.pass_round(MPI_COMM_WORLD);
  OK(MPI_Finalize());
  freed.check();
  left.check();
}

TEST(Ending, Sessions) {
  MPI_Session sessions[2];
  MPI_Comm comms[2];
  for (int i = 0; i < 2; ++i) open_session(sessions[i], comms[i]);
  for (int i = 0; i < 2; ++i) {
    Unattended messages;
    messages.pass_round(comms[i]);
    messages.leave_unmatched(comms[i], next_in(comms[i]));
    OK(MPI_Comm_free(&comms[i]));
    OK(MPI_Session_finalize(&sessions[i]));
    messages.check();
  }
}

// Rank 0 has no MPI_COMM_WORLD yet when it is asked about it, and its session outlives MPI_Finalize.
TEST(Ending, SessionAroundTheWorld) {
  MPI_Session session;
  MPI_Comm comm;
  open_session(session, comm);
  for (int i = 0, found = 0; i < 300 && rank_in(comm) == 0; ++i, usleep(1000))
    OK(MPI_Iprobe(0, 0, comm, &found, MPI_STATUS_IGNORE));
  OK(MPI_Init(nullptr, nullptr));
  Unattended in_world, in_session;
  if (rank_in() == 0) in_world.receive(MPI_COMM_WORLD, 1);
  OK(MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0));
  if (rank_in() == 1) in_world.send(MPI_COMM_WORLD, 0);
  OK(MPI_Finalize());
  in_world.check();
  in_session.pass_round(comm);
  OK(MPI_Session_finalize(&session));
  in_session.check();
}

// Neither job disconnects. The parent's other ranks ask a child that may have exited.
TEST(Ending, Spawned) {
  OK(MPI_Init(nullptr, nullptr));
  OK(MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0));
  MPI_Comm other;
  OK(MPI_Comm_get_parent(&other));
  const bool parent = other == MPI_COMM_NULL;
  if (parent) {
    std::string filter = "--gtest_filter=Ending.Spawned", brief = "--gtest_brief=1";
    char* arguments[] = {filter.data(), brief.data(), nullptr};
    OK(MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments, 1, MPI_INFO_NULL, 0,
                      MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE));
    usleep(300'000);
  }
  Unattended messages;
  if (rank_in() == 0) {
    messages.send(other, 0);
    messages.receive(other, 0);
    int parents = 0;
    OK(MPI_Comm_remote_size(other, &parents));
    for (int from = 1; !parent && from < parents; ++from)
      OK(MPI_Recv(nullptr, 0, MPI_INT, from, 3, other, MPI_STATUS_IGNORE));
  } else {
    // A send to a job that has ended is a fault, so the child stays until this one has arrived.
    messages.leave_send(other, 0);
    MPI_Request request;
    OK(MPI_Issend(nullptr, 0, MPI_INT, 0, 4, other, &request));
    OK(MPI_Send(nullptr, 0, MPI_INT, 0, 3, other));
    usleep(500'000);
    MPI_Status status;
    int cancelled = 0;
    OK(MPI_Cancel(&request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Test_cancelled(&status, &cancelled));
    EXPECT_EQ(cancelled, 1);
    messages.leave_receives(other, 0);
  }
  OK(MPI_Finalize());
  messages.check();
}

// The shared file pointer needs the service thread of rank 0.
void use_the_service_thread(MPI_Comm comm) {
  MPI_File file;
  MPI_Offset size = 0;
  const int rank = rank_in(comm);
  int job = getpid();
  OK(MPI_Bcast(&job, 1, MPI_INT, 0, comm));
  const std::string path = std::filesystem::temp_directory_path() / ("verbena-exit-" + std::to_string(job));
  OK(MPI_File_open(comm, path.c_str(), MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                   MPI_INFO_NULL, &file));
  OK(MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
  OK(MPI_Barrier(comm));
  OK(MPI_File_get_position_shared(file, &size));
  EXPECT_EQ(size, 4 * size_of(comm));
  OK(MPI_File_close(&file));
}

// A failure after the tests have ended must still fail the job.
void exit_on_failure() {
  if (testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed()) _exit(1);
}

TEST(Ending, HandlerFinalizes) {
  std::atexit([] {
    use_the_service_thread(MPI_COMM_WORLD);
    EXPECT_EQ(MPI_Finalize(), MPI_SUCCESS);
    exit_on_failure();
  });
  OK(MPI_Init(nullptr, nullptr));
}

TEST(Ending, HandlerStartsASession) {
  std::atexit([] {
    MPI_Session session;
    MPI_Comm comm;
    open_session(session, comm);
    use_the_service_thread(comm);
    EXPECT_EQ(MPI_Comm_disconnect(&comm), MPI_SUCCESS);
    EXPECT_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
    exit_on_failure();
  });
  MPI_Session session;
  OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
  OK(MPI_Session_finalize(&session));
}

}  // namespace
