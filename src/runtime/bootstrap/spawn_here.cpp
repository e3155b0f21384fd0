// Spawning for Verbena's mpiexec, for srun and for a process that has no launcher: the new job gets an
// mpiexec of its own, as a child of the spawning rank.
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/hint.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "runtime/bootstrap/launcher.hpp"

namespace vb::runtime {
namespace {

TextSetting parent_port{Category::runtime, "parent_port", "", "a port's name",
                        "How a spawned job finds its parent. Verbena sets it."};

constinit std::mutex mutex;
std::vector<pid_t>& children = *new std::vector<pid_t>;
constinit int first_failure = 0;

// Needs the mutex. True if the child has ended, or if the application has already waited for it.
bool reap(pid_t child, int options) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, options)) == 0) return false;
  if (first_failure == 0) first_failure = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  return true;
}

// In an installation, mpiexec is in the bin folder beside the library's. Only tests link the library
// statically, and they find it in PATH.
std::string find_mpiexec() {
  Dl_info library{};
  dladdr(&mutex, &library);
  std::error_code ignored;
  const auto beside =
      std::filesystem::weakly_canonical(library.dli_fname, ignored).parent_path() / "../bin/mpiexec";
  return std::filesystem::exists(beside, ignored) ? beside.string() : "mpiexec";
}

std::vector<std::string> command_line(std::span<const Program> programs, bool as_step) {
  std::vector<std::string> words{find_mpiexec(), as_step ? "--as-spawned-step" : "--as-spawned"};
  for (const Program& program : programs) {
    if (&program != programs.data()) words.emplace_back(":");
    words.insert(words.end(), {"-n", std::to_string(program.ranks)});
    for (const auto& [key, value] : program.hints) {
      if (key == "wdir" || key == "path" || key == "host" || key == "arch" || key == "soft") {
        words.insert(words.end(), {"-" + key, value});
      } else if (const auto variable = variable_for_hint(key, value)) {
        words.insert(words.end(), {"-env", *variable});
      } else {
        warn_of_hint(key, value,
                     "is ignored; a spawn takes wdir, path, host, arch, soft, mpi_initial_errhandler and "
                     "mpi_memory_alloc_kinds");
      }
    }
    words.insert(words.end(), {"--words", std::to_string(program.words.size()), "--"});
    words.insert(words.end(), program.words.begin(), program.words.end());
  }
  return words;
}

// The port's name holds its secret. Any user can read a command line, but only this one an environment.
std::vector<std::string> environment_with(const std::string& port) {
  const std::string prefix = parent_port_variable("");
  std::vector<std::string> variables{prefix + port};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(prefix)) variables.emplace_back(*entry);
  }
  return variables;
}

}  // namespace

std::vector<char*> for_exec(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

std::string parent_port_variable(const std::string& port) { return parent_port.variable() + '=' + port; }

std::optional<std::string> variable_for_hint(const std::string& key, const std::string& value) {
  if (key != "mpi_initial_errhandler" && key != "mpi_memory_alloc_kinds") return std::nullopt;
  return fmt::format("VERBENA_{}={}", upper(key.substr(4)), value);
}

HasEnded spawn_here(std::span<const Program> programs, const std::string& port, bool as_step) {
  std::vector<std::string> words = command_line(programs, as_step), variables = environment_with(port);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  close_all_but_standard_streams(files);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0].c_str(), &files, nullptr, for_exec(words).data(),
                                 for_exec(variables).data());
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw_setup_error("cannot run {}: {}; install Verbena again", words[0], errno_text(error));
  const std::lock_guard lock(mutex);
  std::erase_if(children, [](pid_t earlier) { return reap(earlier, WNOHANG); });
  children.push_back(child);
  // A job that never started is its spawn's error, and no failure of this one.
  return [child](bool gives_up) {
    const std::lock_guard asking(mutex);
    if (waitpid(child, nullptr, WNOHANG) == 0) {
      if (!gives_up) return false;
      kill(child, SIGTERM);
      TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
    }
    std::erase(children, child);
    return true;
  };
}

std::optional<std::string> parent_port_here() {
  unsetenv(parent_port.variable().c_str());  // A job that this process starts by itself has no parent.
  return parent_port.get().empty() ? std::nullopt : std::optional(parent_port.get());
}

int wait_for_spawned() {
  const std::lock_guard lock(mutex);
  for (const pid_t child : std::exchange(children, {})) reap(child, 0);
  return first_failure;
}

}  // namespace vb::runtime
