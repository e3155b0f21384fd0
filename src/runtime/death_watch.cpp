#include "runtime/death_watch.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace vb::runtime {
namespace {

// A shell, because a fork of the rank would keep a copy of its memory. It goes into the background so that
// the application's `wait` does not see it, and outlives the signals that ask a job for a checkpoint.
// srun drops unread output once every task is reported killed, and a node reports only when its tasks'
// standard error has closed: so the watch holds that open a little longer.
constexpr const char* script = R"(trap '' HUP PIPE USR1 USR2 ALRM URG XCPU
exec 3<&0
{
  armed=1
  while read -r word; do armed=$word; done
  [ "$armed" = 0 ] || { printf '%s\n' "$1" >&2; printf %s "$2"; exec sleep 0.3 >&-; }
} <&3 &)";

int lifeline = -1;

// Returns an errno.
int run_script(int input, int output, const std::string& message, const std::string& last_words) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (output >= 0) posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const auto open = static_cast<int>(parse_integer(entry.path().filename().native()).value_or(0));
    if (open > STDERR_FILENO) posix_spawn_file_actions_addclose(&files, open);
  }
  std::array<const char*, 7> words{"verbena-watch",   "-c", script, "verbena-watch", message.c_str(),
                                   last_words.c_str()};
  std::array<char*, 1> no_variables{};
  pid_t shell = 0;
  const int error =
      posix_spawn(&shell, "/bin/sh", &files, nullptr, const_cast<char**>(words.data()), no_variables.data());
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) TEMP_FAILURE_RETRY(waitpid(shell, nullptr, 0));
  return error;
}

}  // namespace

void start_death_watch(std::uint32_t rank, int launcher, const std::string& last_words) {
  utsname host{};
  uname(&host);
  const std::string message =
      fmt::format("Verbena: rank {} on {} ended before MPI_Finalize, so the job ends", rank, host.nodename);
  std::array<int, 2> ends{-1, -1};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  const Descriptor watched(ends[0]);
  lifeline = ends[1];
  if (error == 0) error = run_script(watched.get(), launcher, message, last_words);
  if (error != 0) {
    warn("cannot start /bin/sh to watch rank {}: {}; with srun, pass --kill-on-bad-exit", rank,
         errno_text(error));
  }
  // A child of fork must not keep its parent alive in the watch's eyes.
  pthread_atfork(nullptr, nullptr, [] { const Descriptor inherited(std::exchange(lifeline, -1)); });
}

void arm_death_watch(bool armed) {
  if (lifeline >= 0) TEMP_FAILURE_RETRY(send(lifeline, armed ? "1\n" : "0\n", 2, MSG_NOSIGNAL));
}

}  // namespace vb::runtime
