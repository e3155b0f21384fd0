#include "runtime/bootstrap/death_watch.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::runtime {
namespace {

// The watch is a shell, because a fork of the rank would keep a copy of the rank's memory. It goes into the
// background so that the application's `wait` does not see it, and ignores the signals that ask a job for a
// checkpoint. srun drops unread output once every task is reported killed, and a node reports only when its
// tasks' standard error has closed. So the watch holds that open a little longer.
constexpr const char* script = R"(trap '' HUP PIPE USR1 USR2 ALRM URG XCPU
exec 3<&0
{
  armed=1
  while read -r word; do armed=$word; done
  [ "$armed" = 0 ] || { printf '%s\n' "$1" >&2; [ "$3" = 0 ] || sleep "$3"; printf %s "$2"; exec sleep 0.3 >&-; }
} <&3 &)";

int watch_socket = -1;

// Where Slurm tracks a step by its cgroup, the watches of the other ranks are killed with their ranks and
// print nothing, and a watch that is the last process of its step must act at once. Elsewhere every watch
// outlives its rank and prints, so the first one waits for its line to reach srun before it has the job
// killed.
bool outlives_slurm_step() {
  std::string cgroups;
  std::getline(std::ifstream("/proc/self/cgroup"), cgroups, '\0');
  return std::getenv("SLURM_STEP_ID") != nullptr && !under_hydra() &&
         cgroups.find("/step_") == std::string::npos;
}

// In a container's PID namespace the watch is killed with the container, right after its rank, and so cannot
// afford to wait. The kernel shows a process outside the namespace as number 0.
bool shares_pid_namespace_with(int launcher) {
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known =
      getsockopt(launcher, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid != static_cast<uid_t>(-1);
  return !known || peer.pid != 0;
}

// Returns an errno.
int run_script(int input, int output, const std::string& message, const std::string& abort_request) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (output >= 0) posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  close_all_but_standard_streams(files);
  const bool waits = outlives_slurm_step() && shares_pid_namespace_with(output);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (waits) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);  // Slurm may track a process group.
  const std::string pause = fmt::format("{}", waits ? slurm_output_delay.count() : 0);
  std::array<const char*, 8> words{
      "verbena-watch", "-c", script, "verbena-watch", message.c_str(), abort_request.c_str(), pause.c_str()};
  std::array<char*, 1> no_variables{};
  pid_t shell = 0;
  const int error = posix_spawn(&shell, "/bin/sh", &files, &attributes, const_cast<char**>(words.data()),
                                no_variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) TEMP_FAILURE_RETRY(waitpid(shell, nullptr, 0));
  return error;
}

}  // namespace

void start_death_watch(std::uint32_t rank, int launcher, const std::string& abort_request) {
  utsname host{};
  uname(&host);
  const std::string message =
      fmt::format("Verbena: rank {} on {} ended before MPI_Finalize, so the job ends", rank, host.nodename);
  std::array<int, 2> ends{-1, -1};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  const Descriptor watched(ends[0]);
  watch_socket = ends[1];
  if (error == 0) error = run_script(watched.get(), launcher, message, abort_request);
  if (error != 0) {
    warn("cannot start /bin/sh to watch rank {}: {}; with srun, pass --kill-on-bad-exit", rank,
         errno_text(error));
  }
  // If a child of fork kept the socket open, the watch would not notice that the parent has died.
  pthread_atfork(nullptr, nullptr, [] { const Descriptor inherited(std::exchange(watch_socket, -1)); });
}

void arm_death_watch(bool armed) {
  if (watch_socket >= 0) TEMP_FAILURE_RETRY(send(watch_socket, armed ? "1\n" : "0\n", 2, MSG_NOSIGNAL));
}

void stop_death_watch() {
  arm_death_watch(false);
  const Descriptor closed(std::exchange(watch_socket, -1));
}

}  // namespace vb::runtime
