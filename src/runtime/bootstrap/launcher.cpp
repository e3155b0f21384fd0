#include "runtime/bootstrap/launcher.hpp"

#include <fcntl.h>
#include <stdio_ext.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/parent.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"

namespace vb::runtime {
namespace {

// A process that was started by itself is a job of one rank.
class Singleton final : public Launcher {
 public:
  void put(const std::string& key, const std::string& value) override { store_[key] = value; }
  void fence() override {}
  std::string get(const std::string& key) override { return store_.at(key); }
  std::optional<std::string> process_mapping() override { return std::nullopt; }
  HasEnded spawn(std::span<const Program> programs, const std::string& port) override {
    return spawn_here(programs, port);
  }
  void finalize() override {}
  void abort(int /*status*/) override {}

 private:
  std::map<std::string, std::string> store_;
};

TextSetting rank_taken{Category::runtime, "rank_taken", "", "any text",
                       "How a program that a rank runs knows that it is a job of one. Verbena sets it."};

// The variables that give a process its place in a job, as NAME=VALUE. A launcher in between would have
// changed one of them, or passed a new socket.
std::vector<std::string> place_variables() {
  std::vector<std::string> place;
  for (const char* variable :
       {"PMI_FD", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK", "SLURM_JOB_ID", "SLURM_STEP_ID"}) {
    if (const char* value = std::getenv(variable)) place.push_back(fmt::format("{}={}", variable, value));
  }
  return place;
}

// Marks the place as used, for the programs that this process will run. Returns true if it was so marked
// already.
bool take_rank(const std::vector<std::string>& place) {
  const std::string mark = std::to_string(std::hash<std::string>{}(join(place, ",")));
  const char* inherited = std::getenv(rank_taken.variable().c_str());
  if (inherited != nullptr && inherited == mark) return true;
  setenv(rank_taken.variable().c_str(), mark.c_str(), 1);
  return false;
}

// A copy of the environment from before MPI_Init, such as Python's os.environ, has no mark. The rank is then
// an ancestor that has the same place and runs the service thread.
bool descends_from_rank(const std::vector<std::string>& place) {
  for (pid_t ancestor = getppid(); ancestor > 1; ancestor = parent_of(ancestor)) {
    const std::filesystem::path folder = fmt::format("/proc/{}", ancestor);
    std::ifstream variables(folder / "environ");
    std::size_t shared = 0;
    for (std::string entry; std::getline(variables, entry, '\0');) shared += std::ranges::count(place, entry);
    if (shared != place.size()) break;
    std::error_code ignored;
    for (const auto& thread : std::filesystem::directory_iterator(folder / "task", ignored)) {
      if (std::string name; std::ifstream(thread.path() / "comm") >> name && name == service_thread_name)
        return true;
    }
  }
  return false;
}

// A launcher gives its ranks pipes, to which stdio writes only when its buffer is full, and it kills them
// when one of them fails. So they write each line at once, as on a terminal. This runs before main, so it
// covers what is printed before MPI_Init, and a program's own setvbuf overrides it.
[[gnu::constructor]] void buffer_output_by_lines() {
  const auto is_set = [](const char* variable) { return std::getenv(variable) != nullptr; };
  const bool unbuffered = __fbufsize(stdout) == 1;
  if (unbuffered || std::ranges::none_of(std::array{"PMI_FD", "PMI_PORT", "PMIX_RANK"}, is_set)) return;
  // Without a new buffer, glibc does not fully change the mode of a stream that is in use, as it may be when
  // the library is loaded by dlopen.
  static std::array<char, 65536> buffer;
  std::setvbuf(stdout, buffer.data(), _IOLBF, buffer.size());
}

}  // namespace

std::optional<int> launcher_number(const char* variable) {
  const char* text = std::getenv(variable);
  const auto number = parse_integer(text != nullptr ? text : "");
  if (!number || *number < 0 || *number > INT_MAX) return std::nullopt;
  return static_cast<int>(*number);
}

// Verbena's mpiexec sets both variables.
bool under_hydra() {
  return std::getenv("MPI_LOCALRANKID") != nullptr && std::getenv("OMPI_COMM_WORLD_LOCAL_RANK") == nullptr;
}

bool under_slurms_pmix() {
  const char* job = std::getenv("PMIX_NAMESPACE");
  return job != nullptr && std::string_view(job).starts_with("slurm");
}

// Launchers start one another, and pass the outer one's variables on. A descriptor that is open is the surest
// sign of the innermost.
std::unique_ptr<Launcher> Launcher::connect() {
  const auto descriptor = launcher_number("PMI_FD");
  struct stat file {};
  const bool has_socket = descriptor && fstat(*descriptor, &file) == 0 && S_ISSOCK(file.st_mode);
  // A socket that would not survive an exec has not come from a launcher.
  const bool has_new_socket = has_socket && fcntl(*descriptor, F_GETFD) != FD_CLOEXEC;
  const std::vector<std::string> place = place_variables();
  const bool is_marked = !place.empty() && take_rank(place);
  if (!place.empty() && !has_new_socket && (is_marked || descends_from_rank(place)))
    return std::make_unique<Singleton>();
  if (has_socket) {
    // A program that a rank starts is not that rank, and must not speak for it.
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    if (std::getenv("PMI_JOBID") != nullptr && !under_hydra()) return connect_pmi2(*descriptor);
    return connect_pmi1(*descriptor);
  }
  if (const char* address = std::getenv("PMI_PORT")) return connect_pmi1_port(address);
  if (std::getenv("PMIX_RANK") != nullptr) return connect_pmix();
  if (descriptor) {
    throw_setup_error(
        "PMI_FD is {}, which is not an open socket; keep it open for a rank, or unset PMI_FD for a job of "
        "one",
        *descriptor);
  }
  if (const int tasks = launcher_number("SLURM_STEP_NUM_TASKS").value_or(1); tasks > 1) {
    throw_setup_error("srun started {} tasks that cannot find each other; run srun with --mpi=pmi2", tasks);
  }
  // Verbena's mpiexec sets the first of these too, and its ranks may start jobs of one.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE"}) {
    if (const int ranks = launcher_number(variable).value_or(1);
        ranks > 1 && !launcher_number("MPI_LOCALRANKID")) {
      throw_setup_error(
          "{} is {}, but the launcher offers neither PMI nor PMIx; start the job with Verbena's "
          "mpiexec, or unset that for a job of one",
          variable, ranks);
    }
  }
  return std::make_unique<Singleton>();
}

}  // namespace vb::runtime
