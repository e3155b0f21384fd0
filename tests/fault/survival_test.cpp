// Each test is a job of its own, in which ranks die. A crash would count as one more death, so each ends by
// counting the survivors.
#include <mpi-ext.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "session/spawning.hpp"

namespace {

using Ints = std::vector<int>;
using namespace std::chrono_literals;

Ints world_ranks(MPI_Group group) {
  int size = 0;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group_size(group, &size);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  Ints given(size), found(size);
  for (int i = 0; i < size; ++i) given[i] = i;
  MPI_Group_translate_ranks(group, size, given.data(), world, found.data());
  MPI_Group_free(&world);
  MPI_Group_free(&group);
  return found;
}

Ints failed_in(MPI_Comm comm) {
  MPI_Group group = MPI_GROUP_NULL;
  MPIX_Comm_get_failed(comm, &group);
  return world_ranks(group);
}

struct Survival : testing::Test {
  void SetUp() override {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    // UCX 1.13 fails an assertion if a peer dies while the two are connecting.
    for (int round = 0; round < 3; ++round) MPI_Barrier(MPI_COMM_WORLD);
    rank = rank_in();
    survivors = size_of();
  }
  void TearDown() override {
    MPI_Comm rest = MPI_COMM_NULL;
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &rest));
    int count = 1;
    OK(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, rest));
    EXPECT_EQ(count, survivors);
    OK(MPI_Finalize());
  }
  // The victim waits for a word from every live rank, so that none is still in an earlier collective.
  void lose(int victim) {
    if (rank != victim) MPI_Send(nullptr, 0, MPI_INT, victim, 999, MPI_COMM_WORLD);
    for (int heard = 1; rank == victim && heard < survivors; ++heard) {
      while (MPI_Recv(nullptr, 0, MPI_INT, MPI_ANY_SOURCE, 999, MPI_COMM_WORLD, MPI_STATUS_IGNORE) !=
             MPI_SUCCESS)
        MPIX_Comm_failure_ack(MPI_COMM_WORLD);
    }
    if (rank == victim) raise(SIGKILL);
    --survivors;
  }
  void await_death(int victim) {
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Probe(victim, 998, MPI_COMM_WORLD, &status));
  }

  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Status status{};
  int rank = 0, survivors = 0, value = 0, flag = 0;
  Ints large = Ints(1 << 18);
};

TEST_F(Survival, Messages) {
  int* tolerant = nullptr;
  OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &tolerant, &flag));
  EXPECT_TRUE(flag != 0 && *tolerant == 1);
  std::array<MPI_Request, 4> requests{};
  if (rank != 0) {
    OK(MPI_Irecv(&value, 1, MPI_INT, 0, 0, comm, requests.data()));
    OK(MPI_Issend(large.data(), large.size(), MPI_INT, 0, 0, comm, &requests[1]));
    OK(MPI_Precv_init(&flag, 1, 1, MPI_INT, 0, 0, comm, MPI_INFO_NULL, &requests[2]));
    OK(MPI_Start(&requests[2]));
    OK(MPI_Recv_init(&value, 1, MPI_INT, 0, 1, comm, &requests[3]));
  }
  lose(0);
  for (int i = 0; i < 3; ++i) FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Wait(&requests.at(i), &status));
  EXPECT_EQ(failed_in(comm), Ints{0});
  await_death(0);
  OK(MPI_Start(&requests[3]));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Wait(&requests[3], &status));
  for (int i = 2; i < 4; ++i) OK(MPI_Request_free(&requests.at(i)));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Send(&value, 1, MPI_INT, 0, 0, comm));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, 0, 0, 0, comm, &status));

  value = rank;
  OK(MPI_Sendrecv_replace(&value, 1, MPI_INT, rank % 3 + 1, 0, (rank + 1) % 3 + 1, 0, comm, &status));
  EXPECT_EQ(value, (rank + 1) % 3 + 1);

  // A wait for all returns at the failure, and leaves the rest.
  std::array<MPI_Status, 2> statuses{};
  OK(MPI_Irecv(&value, 1, MPI_INT, rank, 5, comm, requests.data()));
  OK(MPI_Irecv(&flag, 1, MPI_INT, 0, 5, comm, &requests[1]));
  FAILS_WITH(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests.data(), statuses.data()));
  EXPECT_EQ((Ints{statuses[0].MPI_ERROR, statuses[1].MPI_ERROR}),
            (Ints{MPI_ERR_PENDING, MPIX_ERR_PROC_FAILED}));
  OK(MPI_Send(&rank, 1, MPI_INT, rank, 5, comm));
  OK(MPI_Wait(requests.data(), &status));
}

TEST_F(Survival, Wildcards) {
  OK(MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request));
  lose(2);
  FAILS_WITH(MPIX_ERR_PROC_FAILED_PENDING, MPI_Wait(&request, &status));
  int index = -1;
  FAILS_WITH(MPIX_ERR_PROC_FAILED_PENDING, MPI_Waitany(1, &request, &index, &status));
  EXPECT_EQ(index, 0);
  FAILS_WITH(MPI_ERR_IN_STATUS, MPI_Waitsome(1, &request, &flag, &index, &status));
  EXPECT_EQ(status.MPI_ERROR, MPIX_ERR_PROC_FAILED_PENDING);
  FAILS_WITH(MPIX_ERR_PROC_FAILED_PENDING, MPI_Test(&request, &flag, &status));
  EXPECT_EQ(flag, 0);
  std::array<MPI_Request, 2> both{MPI_REQUEST_NULL, request};
  OK(MPI_Irecv(nullptr, 0, MPI_INT, rank, 7, comm, both.data()));
  FAILS_WITH(MPI_ERR_IN_STATUS, MPI_Testall(2, both.data(), &flag, MPI_STATUSES_IGNORE));
  EXPECT_EQ(flag, 0);
  OK(MPI_Send(nullptr, 0, MPI_INT, rank, 7, comm));
  OK(MPI_Wait(both.data(), &status));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &status));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Iprobe(MPI_ANY_SOURCE, 1, comm, &flag, &status));

  OK(MPIX_Comm_ack_failed(comm, 0, &index));
  EXPECT_EQ(index, 0);
  OK(MPIX_Comm_failure_ack(comm));
  MPI_Group acknowledged = MPI_GROUP_NULL;
  OK(MPIX_Comm_failure_get_acked(comm, &acknowledged));
  EXPECT_EQ(world_ranks(acknowledged), Ints{2});
  OK(MPI_Test(&request, &flag, &status));
  EXPECT_EQ(flag, 0);
  OK(MPI_Send(&survivors, 1, MPI_INT, rank, 0, comm));
  OK(MPI_Wait(&request, &status));
  EXPECT_EQ(value, 3);
}

TEST_F(Survival, Collectives) {
  MPI_Comm half = MPI_COMM_NULL;
  OK(MPI_Comm_split(comm, rank / 2, 0, &half));
  for (int call = 0; call < 40; ++call) OK(MPI_Barrier(comm));  // After these it has shared memory.
  MPI_Request persistent = MPI_REQUEST_NULL;
  OK(MPI_Barrier_init(comm, MPI_INFO_NULL, &persistent));
  if (rank != 0) {
    OK(MPI_Iallreduce(MPI_IN_PLACE, large.data(), large.size(), MPI_INT, MPI_SUM, comm, &request));
  }
  lose(0);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, comm));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Wait(&request, &status));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Bcast(&value, 1, MPI_INT, 1, comm));
  OK(MPI_Ibarrier(comm, &request));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Wait(&request, &status));
  OK(MPI_Start(&persistent));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Wait(&persistent, &status));
  OK(MPI_Request_free(&persistent));
  EXPECT_EQ(MPI_Barrier(half), rank < 2 ? MPIX_ERR_PROC_FAILED : MPI_SUCCESS);
}

TEST_F(Survival, Constructors) {
  MPI_Comm half = MPI_COMM_NULL, made = MPI_COMM_NULL;
  OK(MPI_Comm_split(comm, rank / 2, 0, &half));
  lose(3);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Intercomm_create(half, 0, comm, rank < 2 ? 2 : 0, 0, &made));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Comm_dup(comm, &made));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made));
  MPI_Group all = MPI_GROUP_NULL, live = MPI_GROUP_NULL;
  const int victim = 3;
  OK(MPI_Comm_group(comm, &all));
  OK(MPI_Group_excl(all, 1, &victim, &live));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Comm_create_group(comm, all, 0, &made));
  OK(MPI_Comm_create_group(comm, live, 1, &made));
  OK(MPI_Barrier(made));
  OK(MPI_Comm_disconnect(&comm));
}

void revoke_and_shrink(MPI_Comm comm, int rank) {
  Ints large(1 << 18);
  int flag = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) {
    std::this_thread::sleep_for(20ms);
    OK(MPIX_Comm_revoke(comm));
  }
  if (rank == 1) {
    FAILS_WITH(MPIX_ERR_REVOKED, MPI_Ssend(large.data(), large.size(), MPI_INT, 2, 0, comm));
  }
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Barrier(comm));
  OK(MPIX_Comm_is_revoked(comm, &flag));
  EXPECT_EQ(flag, 1);
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Send(&flag, 1, MPI_INT, 0, 0, comm));
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Recv(&flag, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE));
  OK(MPI_Isend(&flag, 1, MPI_INT, 0, 0, comm, &request));
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Wait(&request, MPI_STATUS_IGNORE));
  MPI_Comm made = MPI_COMM_NULL;
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Comm_dup(comm, &made));
  flag = ~(1 << rank);
  OK(MPIX_Comm_agree(comm, &flag));
  EXPECT_EQ(flag, -1 << size_of());
  OK(MPIX_Comm_ishrink(comm, &made, &request));
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT_EQ(rank_in(made), rank);
  OK(MPI_Barrier(made));
}

TEST_F(Survival, Revocation) { revoke_and_shrink(comm, rank); }

using Off = Survival;
TEST_F(Off, TheCallsWorkAndNothingFails) {
  int* tolerant = nullptr;
  OK(MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &tolerant, &flag));
  EXPECT_TRUE(flag != 0 && *tolerant == 0);
  OK(MPIX_Comm_iagree(comm, &flag, &request));
  OK(MPI_Wait(&request, &status));
  revoke_and_shrink(comm, rank);
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Send(nullptr, 0, MPI_INT, MPI_PROC_NULL, 0, comm));
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Recv(nullptr, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &status));
  MPI_Group group = MPI_GROUP_NULL;
  OK(MPIX_Comm_failure_ack(comm));
  OK(MPIX_Comm_failure_get_acked(comm, &group));
  EXPECT_EQ(world_ranks(group), failed_in(comm));
  FAILS_WITH(MPI_ERR_ARG, MPIX_Comm_ack_failed(comm, -1, &value));
}

TEST_F(Survival, Agreement) {
  MPI_Comm half = MPI_COMM_NULL, inter = MPI_COMM_NULL, made = MPI_COMM_NULL;
  OK(MPI_Comm_split(comm, rank / 2, 0, &half));
  OK(MPI_Intercomm_create(half, 0, comm, rank < 2 ? 2 : 0, 0, &inter));
  lose(0);
  flag = ~(1 << rank);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(comm, &flag));
  EXPECT_EQ(flag, ~0b1110);
  EXPECT_EQ(failed_in(comm), Ints{0});
  if (rank != 1) {
    OK(MPIX_Comm_failure_ack(comm));
  }
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(comm, &flag));
  OK(MPIX_Comm_failure_ack(comm));
  std::array<MPI_Request, 2> requests{};
  value = 3, flag = rank == 3 ? 0 : 1;
  OK(MPIX_Comm_iagree(comm, &flag, requests.data()));
  OK(MPIX_Comm_iagree(comm, &value, &requests[1]));
  OK(MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE));
  EXPECT_EQ((Ints{flag, value}), (Ints{0, 3}));

  flag = ~(1 << rank);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPIX_Comm_agree(inter, &flag));
  EXPECT_EQ(flag, rank < 2 ? ~0b1100 : ~0b10);
  OK(MPIX_Comm_shrink(inter, &made));
  OK(MPI_Comm_remote_size(made, &value));
  EXPECT_EQ(value, rank < 2 ? 2 : 1);
  OK(MPI_Barrier(made));
}

// No partition is ever marked ready. Rank 0 receives from the dead rank 1, and rank 2 from rank 3.
TEST_F(Survival, Partitions) {
  OK(rank % 2 == 0 ? MPI_Precv_init(large.data(), 2, 9, MPI_INT, rank + 1, 0, comm, MPI_INFO_NULL, &request)
                   : MPI_Psend_init(large.data(), 2, 9, MPI_INT, rank - 1, 0, comm, MPI_INFO_NULL, &request));
  lose(1);
  await_death(1);
  OK(MPI_Start(&request));
  if (rank == 0) {
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Parrived(request, 0, &flag));
  }
  OK(MPIX_Comm_ack_failed(comm, 1, &flag));
  OK(MPIX_Comm_agree(comm, &flag));
  if (rank == 0) MPIX_Comm_revoke(comm);
  FAILS_WITH(rank == 0 ? MPIX_ERR_PROC_FAILED : MPIX_ERR_REVOKED, MPI_Wait(&request, &status));
  OK(MPI_Request_free(&request));
}

TEST_F(Survival, Windows) {
  std::array<MPI_Win, 2> windows{};
  int* memory = nullptr;
  OK(MPI_Win_allocate(sizeof value, 1, MPI_INFO_NULL, comm, &memory, windows.data()));
  OK(MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, comm, &windows[1]));
  for (MPI_Win win : windows) {
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    if (rank == 0) {
      OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    }
  }
  OK(MPI_Barrier(comm));
  lose(0);
  if (rank > 1) {
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, windows.at(rank - 2)));
  }
  MPI_Group dead = MPI_GROUP_NULL;
  await_death(0);
  OK(MPIX_Comm_get_failed(comm, &dead));
  for (MPI_Win& win : windows) {
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Win_fence(0, win));
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Win_start(dead, 0, win));
    OK(MPI_Win_post(dead, 0, win));
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Win_wait(win));
    OK(MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, win));
    OK(MPI_Accumulate(&rank, 1, MPI_INT, 2, 0, 1, MPI_INT, MPI_SUM, win));
    OK(MPI_Win_unlock(2, win));
    OK(MPI_Win_free(&win));
  }
  EXPECT_EQ(value, rank == 2 ? 6 : 0);

  // A window without the dead rank keeps its checks.
  MPI_Win own = MPI_WIN_NULL;
  OK(MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_SELF, &own));
  OK(MPI_Win_set_errhandler(own, MPI_ERRORS_RETURN));
  OK(MPI_Win_lock_all(0, own));
  FAILS_WITH(MPI_ERR_RMA_SYNC, MPI_Win_free(&own));
  OK(MPI_Win_unlock_all(own));
  OK(MPI_Win_free(&own));
}

TEST_F(Survival, Files) {
  value = getpid();
  OK(MPI_Bcast(&value, 1, MPI_INT, 0, comm));
  const std::string name = testing::TempDir() + "verbena survival " + std::to_string(value);
  MPI_File file = MPI_FILE_NULL, other = MPI_FILE_NULL;
  OK(MPI_File_open(comm, name.c_str(), MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL, &file));
  if (rank == 0) std::filesystem::remove(name);
  if (rank != 0) {
    OK(MPI_File_iwrite_all(file, large.data(), large.size(), MPI_INT, &request));
  }
  lose(0);
  const int code = MPI_Wait(&request, &status);  // It need not aggregate.
  EXPECT_TRUE(code == MPI_SUCCESS || code == MPIX_ERR_PROC_FAILED) << code;
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_File_write_all(file, &rank, 1, MPI_INT, &status));
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_File_write_shared(file, &rank, 1, MPI_INT, &status));
  OK(MPI_File_write_at(file, (4L << 20) + 4L * rank, &rank, 1, MPI_INT, &status));
  OK(MPI_File_read_at(file, (4L << 20) + 4L * rank, &value, 1, MPI_INT, &status));
  EXPECT_EQ(value, rank);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_File_close(&file));
  EXPECT_EQ(file, MPI_FILE_NULL);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_File_open(comm, name.c_str(), MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
}

// Rank `victim` of the merged communicator dies, and the others go on together.
void merge_and_lose(MPI_Comm inter, int victim, int size) {
  MPI_Comm merged = MPI_COMM_NULL, rest = MPI_COMM_NULL;
  OK(MPI_Intercomm_merge(inter, parent() != MPI_COMM_NULL ? 1 : 0, &merged));
  OK(MPI_Comm_set_errhandler(merged, MPI_ERRORS_RETURN));
  EXPECT_EQ(size_of(merged), size);
  int flag = 1;
  MPIX_Comm_agree(merged, &flag);
  if (rank_in(merged) == victim) raise(SIGKILL);
  FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Barrier(merged));
  OK(MPIX_Comm_shrink(merged, &rest));
  EXPECT_EQ(size_of(rest), size - 1);
  if (rank_in(rest) == size - 2) {
    OK(MPIX_Comm_revoke(merged));
  }
  FAILS_WITH(MPIX_ERR_REVOKED, MPI_Recv(&flag, 1, MPI_INT, size - 1, 0, merged, MPI_STATUS_IGNORE));
  OK(MPI_Barrier(rest));
}

TEST(Child, Replaces) {
  MPI_Init(nullptr, nullptr);
  merge_and_lose(parent(), 2, 4);
  OK(MPI_Finalize());
}

TEST(Child, Succeeds) {
  MPI_Init(nullptr, nullptr);
  MPI_Comm_set_errhandler(parent(), MPI_ERRORS_RETURN);
  int flag = 0;
  MPIX_Comm_agree(parent(), &flag);
  for (int rank = 0; rank < 4; ++rank)
    FAILS_WITH(MPIX_ERR_PROC_FAILED, MPI_Probe(rank, 0, parent(), MPI_STATUS_IGNORE));
  OK(MPI_Finalize());
}

// The job's status must be that of the spawned process, the only one left.
TEST_F(Survival, Succession) {
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("Succeeds", 1, inter, MPI_ERRCODES_IGNORE, {}, comm));
  MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
  MPIX_Comm_agree(inter, &flag);
  raise(SIGKILL);
}

// The second victim is the rank that has spawned the replacement.
TEST_F(Survival, Replacement) {
  lose(0);
  MPI_Comm rest = MPI_COMM_NULL, inter = MPI_COMM_NULL;
  OK(MPIX_Comm_shrink(comm, &rest));
  OK(spawn("Replaces", 1, inter, MPI_ERRCODES_IGNORE, {}, rest));
  merge_and_lose(inter, 2, 4);
  --survivors;
}

TEST_F(Survival, Abort) {
  MPI_Comm half = MPI_COMM_NULL;
  OK(MPI_Comm_split(comm, rank / 2, 0, &half));
  MPIX_Comm_agree(comm, &flag);
  if (rank == 0) MPI_Abort(half, 3);
  await_death(rank == 1 ? 2 : 1);
  survivors = 2;
}

}  // namespace
