#include "session/launch_info.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/setting.hpp"
#include "base/text.hpp"
#include "comm/hints.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"

namespace vb::session {
namespace {

ChoiceSetting errhandler_name{
    Category::runtime,
    "initial_errhandler",
    {"mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"},
    "The error handler before MPI_Init, after MPI_Finalize, and at first on the predefined communicators."};
TextSetting memory_kinds{Category::runtime, "memory_alloc_kinds", "", "a list such as system,mpi:alloc_mem",
                         "The kinds of memory that sessions ask for, unless their info says otherwise."};

// The two settings above are needed even before the runtime has read the settings.
std::string early_value(const Setting& setting) {
  Setting::preview_all();
  const char* given = runtime::running() ? nullptr : std::getenv(setting.variable().c_str());
  return given != nullptr && !trim(given).empty() ? std::string(trim(given)) : setting.read();
}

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
  set("mpi_initial_errhandler", lower(early_value(errhandler_name)));
  set(comm::memory_kinds_key, requested_memory_kinds());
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

Ref<comm::Errhandler> initial_errhandler() {
  const std::string name = lower(early_value(errhandler_name));
  if (name == "mpi_errors_return") return find<comm::Errhandler>(handle_number(MPI_ERRORS_RETURN));
  if (name == "mpi_errors_abort") return find<comm::Errhandler>(handle_number(MPI_ERRORS_ABORT));
  return {};
}

std::string requested_memory_kinds() { return early_value(memory_kinds); }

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
