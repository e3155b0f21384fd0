#include "session/launch_info.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"

namespace vb::session {
namespace {

comm::Info& environment = *new comm::Info({}, handle_number(MPI_INFO_ENV));

struct Level {
  int value;
  const char* name;
};
constexpr std::array levels{
    Level{MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"}, Level{MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"},
    Level{MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"}, Level{MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"}};

std::vector<std::string> own_arguments() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

void describe_process(comm::Info& info, std::vector<std::string> words) {
  const auto set = [&](const char* key, std::string_view value) {
    if (!value.empty()) info.set(key, value.substr(0, MPI_MAX_INFO_VAL - 1));
  };
  if (!words.empty()) {
    set("command", words.front());
    words.erase(words.begin());
  }
  set("argv", join(words, " "));
  utsname host{};
  uname(&host);
  set("host", host.nodename);
  set("arch", host.machine);
  std::error_code gone;
  set("wdir", std::filesystem::current_path(gone).native());
  set("mpi_initial_errhandler", "mpi_errors_are_fatal");
}

}  // namespace

Ref<comm::Info> launch_info(std::span<char* const> arguments) {
  auto info = make<comm::Info>();
  const auto end = std::find(arguments.begin(), arguments.end(), nullptr);
  describe_process(*info,
                   arguments.empty() ? own_arguments() : std::vector<std::string>(arguments.begin(), end));
  return info;
}

void publish_launch_info(int thread_level) {
  describe_process(environment, own_arguments());
  environment.set("maxprocs", std::to_string(runtime::job_size()));
  environment.set("thread_level", thread_level_name(thread_level));
}

const char* thread_level_name(int level) {
  return std::find_if(levels.begin(), levels.end() - 1, [level](Level known) { return known.value >= level; })
      ->name;
}

std::optional<int> thread_level_named(std::string_view name) {
  for (const Level& level : levels) {
    if (upper(trim(name)) == level.name) return level.value;
  }
  return std::nullopt;
}

}  // namespace vb::session
