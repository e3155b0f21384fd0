#include "session/spawn.hpp"

#include <chrono>

#include "base/setting.hpp"
#include "mpi_types.h"
#include "runtime/runtime.hpp"
#include "session/ports.hpp"

namespace vb::session {
namespace {

IntegerSetting spawn_timeout{
    Category::runtime, "spawn_timeout", 300, {1, 1'000'000}, "Seconds for a spawned job to reach MPI_Init.",
    Change::any_time};

constinit Handle parent_handle = 0;

}  // namespace

Ref<comm::Comm> spawn(comm::Comm& comm, int root,
                      const std::function<std::vector<runtime::Program>()>& roots_programs) {
  struct OpenPort {
    ~OpenPort() {
      if (!name.empty()) close_port(name);
    }
    std::string name;
  } port;
  runtime::HasEnded ended;
  std::chrono::steady_clock::time_point deadline;
  const auto start = [&] {
    const std::vector<runtime::Program> programs = roots_programs();
    try {
      port.name = open_port();
      runtime::with_launcher(
          [&](runtime::Launcher& launcher) { ended = launcher.spawn(programs, port.name); });
    } catch (const std::runtime_error& error) {
      throw_mpi_error(MPI_ERR_SPAWN, "{}", error.what());
    }
    deadline = std::chrono::steady_clock::now() + std::chrono::seconds(spawn_timeout.get());
    return port.name;
  };
  return accept(comm, root, start, [&] {
    if (ended && ended(/*gives_up=*/false))
      throw_mpi_error(MPI_ERR_SPAWN,
                      "the new job has ended before MPI_Init; see its output, and check the command");
    if (std::chrono::steady_clock::now() > deadline) {
      if (ended) ended(/*gives_up=*/true);
      throw_mpi_error(MPI_ERR_SPAWN,
                      "the new job has not called MPI_Init in {} s; see its output, or raise {}",
                      spawn_timeout.get(), spawn_timeout.variable());
    }
  });
}

void meet_parent(comm::Comm& world) {
  std::optional<std::string> port;
  runtime::with_launcher([&](runtime::Launcher& launcher) { port = launcher.parent_port(); });
  if (!port) return;
  const Ref<comm::Comm> made = connect(
      world, 0, [&] { return *port; }, 0);
  made->name = "MPI_COMM_PARENT";
  parent_handle = made->grant();
}

comm::Comm* parent() {
  auto* found = find<comm::Comm>(parent_handle);
  return found != nullptr && found->granted() ? found : nullptr;
}

}  // namespace vb::session
