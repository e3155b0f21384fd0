#include "session/world.hpp"

#include <thread>

#include "coll/offload/offload.hpp"
#include "comm/attributes.hpp"
#include "comm/comm.hpp"
#include "comm/hints.hpp"
#include "mpi_types.h"
#include "pt2pt/quiesce.hpp"
#include "pt2pt/request.hpp"
#include "runtime/runtime.hpp"
#include "session/launch_info.hpp"
#include "session/spawn.hpp"

namespace vb::session {
namespace {

enum class Phase { unstarted, running, ending, ended };

constinit std::atomic<Phase> phase{Phase::unstarted};
constinit int level = MPI_THREAD_MULTIPLE;  // As in a session, until MPI_Init says otherwise.
std::thread::id main_thread;
constinit std::array<comm::Comm*, 2> predefined{};  // In the order in which they end.

comm::Comm* make_predefined(MPI_Comm handle, const char* name, comm::ContextId context, comm::Peer first,
                            std::uint32_t size) {
  auto* made = new comm::Comm(context, runtime::channel(1),
                              make<comm::Group>(first, 1, static_cast<int>(size)), {}, handle_number(handle));
  made->name = name;
  made->set_errhandler(initial_errhandler());
  return made;
}

void check_active() {
  if (!runtime::running())
    throw_mpi_error(MPI_ERR_OTHER, "MPI is not running; make this call between MPI_Init and MPI_Finalize");
}

}  // namespace

int start_world(int required_level) {
  if (world_started()) {
    throw_mpi_error(
        MPI_ERR_OTHER,
        "MPI was initialized before; ask MPI_Initialized first, or use MPI_Session_init, which can be "
        "repeated");
  }
  for (const int offered : {MPI_THREAD_SERIALIZED, MPI_THREAD_FUNNELED, MPI_THREAD_SINGLE}) {
    if (offered >= required_level) level = offered;
  }
  runtime::acquire(level == MPI_THREAD_MULTIPLE, /*waits=*/true);
  main_thread = std::this_thread::get_id();
  predefined = {
      make_predefined(MPI_COMM_SELF, "MPI_COMM_SELF", comm::self_context, runtime::self(), 1),
      make_predefined(MPI_COMM_WORLD, "MPI_COMM_WORLD", comm::world_context, 0, runtime::job_size())};
  comm::world_memory_kinds = comm::memory_kinds(requested_memory_kinds());
  publish_launch_info(level);
  phase = Phase::running;
  meet_parent(*predefined.back());
  return level;
}

void end_world() {
  if (Phase expected = Phase::running; !phase.compare_exchange_strong(expected, Phase::ending)) {
    throw_mpi_error(MPI_ERR_OTHER, "{}; call MPI_Finalize once, after MPI_Init",
                    world_started() ? "MPI_Finalize was called before" : "MPI is not initialized");
  }
  try {
    for (comm::Comm* comm : predefined) comm::delete_attributes(*comm);
  } catch (...) {
    phase = Phase::running;
    throw;
  }
  pt2pt::quiesce([](const comm::Comm& comm) { return !comm.session; });
  for (comm::Comm* comm : predefined) {
    comm->collectives.reset();
    comm->withdraw();
  }
  coll::offload::finish();
  runtime::release(true);
  phase = Phase::ended;
}

bool world_started() { return phase != Phase::unstarted; }
bool world_ended() { return phase == Phase::ended; }

int thread_level() {
  check_active();
  return level;
}

bool on_main_thread() {
  check_active();
  return std::this_thread::get_id() == main_thread;
}

}  // namespace vb::session
