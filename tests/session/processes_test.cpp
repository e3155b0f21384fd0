// Spawning, ports, names and joining. The program spawns itself, to run one of the Child tests.
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <numeric>
#include <vector>

#include "support/mpi_test.hpp"

namespace {

MPI_Comm parent() {
  MPI_Comm found = MPI_COMM_NULL;
  MPI_Comm_get_parent(&found);
  return found;
}

int spawn(const std::string& test, int ranks, MPI_Comm& children, int* errors = MPI_ERRCODES_IGNORE) {
  std::string filter = "--gtest_filter=Child." + test, brief = "--gtest_brief=1";
  char* arguments[] = {filter.data(), brief.data(), nullptr};
  return MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments, ranks,
                        MPI_INFO_NULL, size_of() - 1, MPI_COMM_WORLD, &children, errors);
}

// Long messages, a collective and a window, across both sides.
void work_together(MPI_Comm& inter, bool high) {
  MPI_Comm all = MPI_COMM_NULL;
  OK(MPI_Intercomm_merge(inter, high, &all));
  const int rank = rank_in(all), size = size_of(all), previous = (rank + size - 1) % size;
  std::vector<int> data(300'000), expected(data.size());
  std::iota(data.begin(), data.end(), rank);
  std::iota(expected.begin(), expected.end(), previous);
  OK(MPI_Sendrecv_replace(data.data(), data.size(), MPI_INT, (rank + 1) % size, 1, MPI_ANY_SOURCE, 1, all,
                          MPI_STATUS_IGNORE));
  EXPECT_TRUE(data == expected);
  int sum = 0, cell = 0;
  OK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, all));
  EXPECT_EQ(sum, size * (size - 1) / 2);
  MPI_Win win = MPI_WIN_NULL;
  OK(MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, all, &win));
  MPI_Win_fence(0, win);
  MPI_Accumulate(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
  MPI_Win_fence(0, win);
  EXPECT_EQ(cell, rank == 0 ? sum : 0);
  OK(MPI_Win_free(&win));
  OK(MPI_Comm_free(&all));
  OK(MPI_Comm_disconnect(&inter));
}

TEST(Child, Works) {
  MPI_Comm inter = parent();
  work_together(inter, true);
  EXPECT_EQ(parent(), MPI_COMM_NULL);
}

TEST(Processes, SpawnTwice) {
  EXPECT_EQ(parent(), MPI_COMM_NULL);
  for (const int ranks : {3, 1}) {
    MPI_Comm children = MPI_COMM_NULL;
    std::vector<int> errors(ranks, -1);
    OK(spawn("Works", ranks, children, errors.data()));
    EXPECT_EQ(errors, std::vector<int>(ranks, MPI_SUCCESS));
    work_together(children, false);
  }
}

TEST(Processes, AProgramThatIsMissingOrNoMpiProgramFailsOnAllRanks) {
  for (const char* command : {"/no such/program", "true"}) {
    MPI_Comm children = MPI_COMM_NULL;
    int error = MPI_SUCCESS;
    FAILS_WITH(MPI_ERR_SPAWN, MPI_Comm_spawn(command, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                                             &children, &error));
    FAILS_WITH(MPI_ERR_SPAWN, error);
  }
}

TEST(Child, HasItsKindsOfMemory) {
  MPI_Comm inter = parent();
  char kinds[32] = "";
  int length = sizeof kinds, found = 0;
  OK(MPI_Info_get_string(MPI_INFO_ENV, "mpi_memory_alloc_kinds", &length, kinds, &found));
  EXPECT_STREQ(kinds, "mpi:alloc_mem");
  OK(MPI_Comm_disconnect(&inter));
}

TEST(Processes, ASpawnFollowsAHintOrWarns) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "mpi:alloc_mem");
  MPI_Info_set(info, "hostfile", "hosts");
  std::string filter = "--gtest_filter=Child.HasItsKindsOfMemory";
  char* arguments[] = {filter.data(), nullptr};
  MPI_Comm children = MPI_COMM_NULL;
  testing::internal::CaptureStderr();
  const int code = MPI_Comm_spawn(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments, 1, info,
                                  0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
  const std::string warnings = testing::internal::GetCapturedStderr();
  OK(code);
  EXPECT_EQ(warnings.find("hostfile=\"hosts\" is ignored") != std::string::npos, rank_in() == 0);
  MPI_Info_free(&info);
  OK(MPI_Comm_disconnect(&children));
}

// Any text names a service.
std::string service(int id) { return "../a service\n" + std::to_string(id); }

TEST(Child, Connects) {
  MPI_Comm inter = parent();
  int id = 0;
  OK(MPI_Bcast(&id, 1, MPI_INT, 0, inter));
  OK(MPI_Comm_disconnect(&inter));
  char port[MPI_MAX_PORT_NAME] = "";
  OK(MPI_Lookup_name(service(id).c_str(), MPI_INFO_NULL, port));
  OK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  work_together(inter, true);
}

TEST(Processes, MeetByAPublishedName) {
  char port[MPI_MAX_PORT_NAME] = "", found[MPI_MAX_PORT_NAME] = "";
  int id = getpid();
  const std::string name = service(id);
  OK(MPI_Open_port(MPI_INFO_NULL, port));
  OK(MPI_Publish_name(name.c_str(), MPI_INFO_NULL, port));
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("Connects", 2, inter));
  OK(MPI_Bcast(&id, 1, MPI_INT, rank_in() == 0 ? MPI_ROOT : MPI_PROC_NULL, inter));
  OK(MPI_Comm_disconnect(&inter));
  OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  work_together(inter, false);

  OK(MPI_Unpublish_name(name.c_str(), MPI_INFO_NULL, port));
  FAILS_WITH(MPI_ERR_SERVICE, MPI_Unpublish_name(name.c_str(), MPI_INFO_NULL, port));
  FAILS_WITH(MPI_ERR_NAME, MPI_Lookup_name(name.c_str(), MPI_INFO_NULL, found));
  OK(MPI_Close_port(port));
  FAILS_WITH(MPI_ERR_PORT, MPI_Close_port(port));
  FAILS_WITH(MPI_ERR_PORT, MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  FAILS_WITH(MPI_ERR_PORT, MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
}

TEST(Processes, ConnectingGivesUpInTime) {
  char port[MPI_MAX_PORT_NAME] = "";
  OK(MPI_Open_port(MPI_INFO_NULL, port));
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "timeout", "1");
  MPI_Comm inter = MPI_COMM_NULL;
  FAILS_WITH(MPI_ERR_PORT, MPI_Comm_connect(port, info, 0, MPI_COMM_WORLD, &inter));
  MPI_Info_free(&info);
  OK(MPI_Close_port(port));
}

TEST(Impatient, ConnectingGivesUpWithoutAHint) {
  char port[MPI_MAX_PORT_NAME] = "";
  OK(MPI_Open_port(MPI_INFO_NULL, port));
  MPI_Comm inter = MPI_COMM_NULL;
  FAILS_WITH(MPI_ERR_PORT, MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  OK(MPI_Close_port(port));
}

// The two ends of a local socket, whose name comes from the parent.
void join(MPI_Comm inter, bool child) {
  sockaddr address{AF_UNIX};
  socklen_t length = sizeof address.sa_family;
  const int own = socket(AF_UNIX, SOCK_STREAM, 0);
  if (!child) {
    ASSERT_EQ(bind(own, &address, length) | listen(own, 1), 0);
    getsockname(own, &address, &(length = sizeof address));
    OK(MPI_Send(&address, length, MPI_BYTE, 0, 0, inter));
  } else {
    MPI_Status status;
    OK(MPI_Recv(&address, sizeof address, MPI_BYTE, 0, 0, inter, &status));
    MPI_Get_count(&status, MPI_BYTE, reinterpret_cast<int*>(&length));
    ASSERT_EQ(connect(own, &address, length), 0);
  }
  const int line = child ? dup(own) : accept(own, nullptr, nullptr);
  MPI_Comm joined = MPI_COMM_NULL;
  OK(MPI_Comm_join(line, &joined));
  close(line);
  close(own);
  work_together(joined, child);
}

TEST(Child, Joins) {
  MPI_Comm inter = parent();
  join(inter, true);
  OK(MPI_Comm_disconnect(&inter));
}

TEST(Processes, JoinOverASocket) {
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("Joins", 1, inter));
  if (rank_in() == 0) join(inter, false);
  OK(MPI_Comm_disconnect(&inter));
  FAILS_WITH(MPI_ERR_ARG, MPI_Comm_join(-1, &inter));
}

}  // namespace
