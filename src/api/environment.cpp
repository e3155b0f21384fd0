// The world model, and inquiries about the library and the machine.
#include <sys/utsname.h>

#include <chrono>
#include <ctime>

#include "api/checks.hpp"
#include "base/crash.hpp"
#include "comm/comm.hpp"
#include "io/transfer.hpp"
#include "runtime/fault/detector.hpp"
#include "runtime/runtime.hpp"
#include "session/world.hpp"

namespace vb::api {
namespace {

void init_thread(int* /*argc*/, char*** /*argv*/, int required, int& provided) {
  provided = session::start_world(required);
}
void init(int* /*argc*/, char*** /*argv*/) { session::start_world(MPI_THREAD_SINGLE); }
void finalize() {
  io::finish_transfers_in_world();
  session::end_world();
}
void initialized(int& flag) { flag = session::world_started() ? 1 : 0; }
void finalized(int& flag) { flag = session::world_ended() ? 1 : 0; }
void query_thread(int& provided) { provided = session::thread_level(); }
void is_thread_main(int& flag) { flag = session::on_main_thread() ? 1 : 0; }

// With fault tolerance, a part of the job can end by itself.
void abort_members(const comm::Comm& comm, int code) {
  if (comm.size() >= static_cast<int>(runtime::job_size()) || comm.inter()) return;
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank != comm.rank) runtime::expel((*comm.group)[rank]);
  }
  runtime::leave_as_failed(fmt::format("MPI_Abort was called with code {}", code));
}

void abort(MPI_Comm handle, int code) {
  const auto* comm = find<comm::Comm>(reinterpret_cast<std::uintptr_t>(handle));
  if (comm != nullptr && runtime::tolerates_faults()) abort_members(*comm, code);
  // An exit status has eight bits, and a failure must not be cut down to 0.
  const int status = code & 0xff;
  abort_job_on_request(status == 0 && code != 0 ? 1 : status,
                       fmt::format("MPI_Abort was called with code {}", code));
}

double wtime() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double wtick() {
  timespec tick{};
  clock_getres(CLOCK_MONOTONIC, &tick);
  return static_cast<double>(tick.tv_sec) + static_cast<double>(tick.tv_nsec) * 1e-9;
}

void get_version(int& version, int& subversion) {
  version = MPI_VERSION;
  subversion = MPI_SUBVERSION;
}

void get_library_version(char* version, int& length) {
  length = copy_string(fmt::format("Verbena {} (MPI {}.{})", VERBENA_VERSION, MPI_VERSION, MPI_SUBVERSION),
                       version, MPI_MAX_LIBRARY_VERSION_STRING);
}

void get_processor_name(char* name, int& length) {
  utsname host{};
  uname(&host);
  length = copy_string(host.nodename, name, MPI_MAX_PROCESSOR_NAME);
}

void abi_get_version(int& major, int& minor) {
  major = MPI_ABI_VERSION;
  minor = MPI_ABI_SUBVERSION;
}

void abi_get_info(MPI_Info& info) {
  info =
      grant(*make<comm::Info>(comm::Info::Entries{{"mpi_aint_size", std::to_string(sizeof(MPI_Aint))},
                                                  {"mpi_count_size", std::to_string(sizeof(MPI_Count))},
                                                  {"mpi_offset_size", std::to_string(sizeof(MPI_Offset))}}));
}

// The standard has the library do nothing here: the call is for a profiler to replace.
void pcontrol(int /*level*/) {}

}  // namespace
}  // namespace vb::api

#include "entries/environment.inc"
