// Spawning, ports, names and joining. The program spawns itself, to run one of the Child tests.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>
#include <vector>

#include "base/format.hpp"
#include "base/tcp_sockets.hpp"
#include "netmod/tcp/listener.hpp"
#include "runtime/bootstrap/launcher.hpp"
#include "runtime/progress.hpp"
#include "runtime/remote_jobs.hpp"
#include "session/early_sender.hpp"
#include "session/spawning.hpp"

namespace {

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

TEST(Child, SendsAndGoes) { send_and_go(parent(), 0); }

TEST(Throttled, AChildThatHasFinishedIsNoFault) {
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("SendsAndGoes", 1, inter));
  receive_after_senders_end(inter, 0);
  OK(MPI_Comm_free(&inter));
}

// Nothing matches this receive, so MPI_Finalize asks the parent about it, on a connection that is open.
TEST(Child, LeavesAFreedReceive) {
  static int never = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Irecv(&never, 1, MPI_INT, 0, 1, parent(), &request));
  OK(MPI_Request_free(&request));
  OK(MPI_Send(nullptr, 0, MPI_INT, 0, 0, parent()));
}

// The parent's process lasts until the child's has ended, but answers no more.
TEST(Outlived, AChildDoesNotWaitForAParentThatWaitsForIt) {
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("LeavesAFreedReceive", 1, inter));
  OK(MPI_Recv(nullptr, 0, MPI_INT, 0, 0, inter, MPI_STATUS_IGNORE));
}

int command_lines_with(const std::string& text) {
  int count = 0;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    std::string line;
    std::getline(std::ifstream(process.path() / "cmdline"), line, '\n');
    count += line.find(text) != std::string::npos ? 1 : 0;
  }
  return count;
}

TEST(Child, LooksForItsPortOnCommandLines) {
  std::string port;
  vb::runtime::with_launcher([&](auto& launcher) { port = launcher.parent_port().value_or(""); });
  const std::string secret = port.substr(port.rfind('-') + 1);
  EXPECT_EQ(secret.size(), 16U);
  EXPECT_GT(command_lines_with("Child.LooksForItsPortOnCommandLines"), 0);
  EXPECT_EQ(command_lines_with(secret), 0);
  MPI_Comm inter = parent();
  OK(MPI_Comm_disconnect(&inter));
}

TEST(Strangers, CannotReadASpawnsSecret) {
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("LooksForItsPortOnCommandLines", 1, inter));
  OK(MPI_Comm_disconnect(&inter));
}

TEST(Strangers, CannotReadASecretInAMessage) {
  char port[MPI_MAX_PORT_NAME] = "", text[MPI_MAX_ERROR_STRING] = "";
  OK(MPI_Open_port(MPI_INFO_NULL, port));
  const std::string name = port, secret = name.substr(name.rfind('-') + 1);
  MPI_Comm inter = MPI_COMM_NULL;
  int length = 0;
  MPI_Error_string(MPI_Comm_connect((name + "!").c_str(), MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), text,
                   &length);
  EXPECT_NE(std::string(text).find(name.substr(0, name.rfind('-'))), std::string::npos) << text;
  EXPECT_EQ(std::string(text).find(secret), std::string::npos) << text;
  OK(MPI_Close_port(port));
}

namespace tcp = vb::netmod::tcp;

tcp::SocketAddress place_of(const char* port) {
  tcp::SocketAddress place{};
  EXPECT_EQ(std::sscanf(port, "verbena-%x-%x", &place.ip, &place.port), 2);
  return place;
}

// A process that holds connections to this one. Unless all are `silent`, every other one sends one byte.
class Crowd {
 public:
  Crowd(const std::vector<tcp::SocketAddress>& places, int each, bool silent = false) {
    int ends[2] = {};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    if (process_ = fork(); process_ == 0) {
      close(ends[0]);
      for (const tcp::SocketAddress place : places) {
        const sockaddr_in address{AF_INET, static_cast<in_port_t>(place.port), {place.ip}};
        for (int i = 0; i < each; ++i) {
          const int call = socket(AF_INET, SOCK_STREAM, 0);
          if (connect(call, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) _exit(1);
          if (!silent && i % 2 != 0) send(call, "?", 1, MSG_NOSIGNAL);
        }
      }
      char byte = 0;
      _exit(write(ends[1], &byte, 1) == 1 && read(ends[1], &byte, 1) == 0 ? 0 : 1);
    }
    close(ends[1]);
    line_ = vb::Descriptor(ends[0]);
  }
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() {
    line_ = {};
    waitpid(process_, nullptr, 0);
  }
  bool gathered() const {
    char byte = 0;
    return read(line_.get(), &byte, 1) == 1;
  }

 private:
  pid_t process_;
  vb::Descriptor line_;
};

// While it lasts, this process can open only that many more files.
class FewDescriptors {
 public:
  explicit FewDescriptors(int left) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit few{256, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &few);
    while (taken_.emplace_back(dup(STDERR_FILENO))) continue;
    taken_.resize(taken_.size() - 1 - left);
  }
  FewDescriptors(const FewDescriptors&) = delete;
  FewDescriptors& operator=(const FewDescriptors&) = delete;
  ~FewDescriptors() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
  std::vector<vb::Descriptor> taken_;
};

TEST(Child, ConnectsToAGivenPort) {
  MPI_Comm inter = parent();
  char port[MPI_MAX_PORT_NAME] = "";
  OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 0, inter));
  OK(MPI_Comm_disconnect(&inter));
  OK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  work_together(inter, true);
}

TEST(Strangers, KeepNeitherAChildNorAClientOut) {
  char port[MPI_MAX_PORT_NAME] = "";
  OK(MPI_Open_port(MPI_INFO_NULL, port));
  const auto own = vb::load<vb::runtime::CardHeader>(vb::runtime::own_card().data());
  const Crowd crowd({place_of(port), own.identity.place, own.lifeline.place}, 400);
  const FewDescriptors limit(100);
  ASSERT_TRUE(crowd.gathered());
  MPI_Comm inter = MPI_COMM_NULL;
  OK(spawn("ConnectsToAGivenPort", 2, inter));
  OK(MPI_Bcast(port, sizeof port, MPI_CHAR, MPI_ROOT, inter));
  OK(MPI_Comm_disconnect(&inter));
  OK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  work_together(inter, false);
  OK(MPI_Close_port(port));
}

TEST(UcxOverTcp, SilentCallersTakeNoDescriptors) {
  std::vector<tcp::SocketAddress> places;
  for (const int socket : vb::tcp_sockets()) {
    int listens = 0;
    sockaddr_in address{};
    socklen_t flag_size = sizeof listens, size = sizeof address;
    getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_size);
    getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
    if (listens != 0) places.push_back({address.sin_addr.s_addr, address.sin_port});
  }
  ASSERT_FALSE(places.empty());
  const Crowd crowd(places, 200, true);
  ASSERT_TRUE(crowd.gathered());
  OK(MPI_Barrier(MPI_COMM_WORLD));
  EXPECT_LT(vb::tcp_sockets().size(), 20U);
}

TEST(Strangers, DoNoHarmWhenNoDescriptorIsLeft) {
  tcp::Listener listener(sizeof listener.secret);
  const Crowd crowd({listener.place}, 40);
  ASSERT_TRUE(crowd.gathered());
  const vb::Descriptor real = tcp::dial(listener.place);
  while (send(real.get(), &listener.secret, sizeof listener.secret, 0) < 0) ASSERT_EQ(errno, EAGAIN);
  const FewDescriptors limit(0);
  std::uint64_t greeting = 0;
  while (!listener.answer(&greeting)) std::this_thread::yield();
  EXPECT_EQ(greeting, listener.secret);
}

// A listener drops a real caller that is slow to greet, like any other. This one drops the first three.
TEST(Strangers, ACallerThatIsDroppedDialsAgain) {
  tcp::Listener listener(sizeof listener.secret);
  const vb::runtime::CardHeader played{{.job = 1, .place = listener.place, .secret = listener.secret}};
  vb::runtime::Channel& channel = vb::runtime::channel(1);
  const vb::runtime::Peer peer = vb::runtime::admit({reinterpret_cast<const char*>(&played), sizeof played});
  vb::runtime::VirtualConnection& vc = [&]() -> auto& {
    const vb::Guard guard = channel.guard();
    return channel.vc(peer);
  }
  ();
  vb::Descriptor call;
  std::uint64_t greeting = 0;
  for (int calls = 0; calls < 4; ++calls) {
    vb::runtime::wait_until(channel, [&] { return static_cast<bool>(call = listener.answer(&greeting)); });
    EXPECT_EQ(vc.endpoint.reserve(0), nullptr);
  }
  ASSERT_EQ(send(call.get(), "!", 1, 0), 1);
  vb::runtime::wait_until(channel, [&] {
    const vb::Guard guard = channel.guard();
    return channel.drained();
  });
  std::array<char, 256> goodbye{};
  EXPECT_GT(recv(call.get(), goodbye.data(), goodbye.size(), 0), 0);
}

TEST(Strangers, AWrongSecretIsRefused) {
  tcp::Listener listener(sizeof listener.secret);
  std::atomic<bool> refused{false};
  std::thread server([&] {
    for (std::uint64_t greeting = 0; !refused; std::this_thread::yield())
      EXPECT_FALSE(listener.answer(&greeting));
  });
  const std::string name = fmt::format("verbena-{:08x}-{:04x}-{:016x}", listener.place.ip,
                                       listener.place.port, listener.secret + 1);
  MPI_Comm inter = MPI_COMM_NULL;
  FAILS_WITH(MPI_ERR_PORT, MPI_Comm_connect(name.c_str(), MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
  refused = true;
  server.join();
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
