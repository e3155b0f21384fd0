// Starting and meeting other jobs.
#include <algorithm>

#include "api/communicators.hpp"
#include "api/error_codes.hpp"
#include "base/hint.hpp"
#include "base/text.hpp"
#include "coll/collectives.hpp"
#include "pt2pt/request.hpp"
#include "runtime/runtime.hpp"
#include "session/names.hpp"
#include "session/ports.hpp"
#include "session/spawn.hpp"

namespace vb::api {
namespace {

using comm::Comm;
using comm::Info;

void check_running() {
  if (!runtime::running())
    throw_mpi_error(MPI_ERR_OTHER, "MPI is not running; call MPI_Init or MPI_Session_init first");
}

runtime::Program program(const char* command, char** arguments, int ranks, MPI_Info hints) {
  check_pointer(command, "the command");
  if (ranks < 1 || ranks > 1 << 20)
    throw_mpi_error(MPI_ERR_ARG, "maxprocs is {}; use 1 to {}", ranks, 1 << 20);
  const Info* info = optional_object<Info>(hints, "info");
  runtime::Program made{{command}, ranks, info != nullptr ? info->entries() : Info::Entries{}};
  for (; arguments != nullptr && *arguments != nullptr; ++arguments) made.words.emplace_back(*arguments);
  return made;
}

void comm_spawn_multiple(int count, const char* const* commands, char*** arguments, const int* ranks,
                         const MPI_Info* hints, int root, Comm& comm, MPI_Comm& handle, int* errcodes) {
  intracomm(comm);
  Count wanted = 0;
  const auto programs = [&] {
    if (count < 1) throw_mpi_error(MPI_ERR_ARG, "count is {}; spawn at least one program", count);
    for (const void* array : std::initializer_list<const void*>{commands, ranks, hints})
      check_pointer(array, "an array");
    std::vector<runtime::Program> all;
    for (int i = 0; i < count; ++i) {
      all.push_back(
          program(commands[i], arguments != MPI_ARGVS_NULL ? arguments[i] : nullptr, ranks[i], hints[i]));
      wanted += ranks[i];
    }
    return all;
  };
  const auto report = [&](Count started) {
    pt2pt::run_task(*comm.channel, coll::bcast(comm, &wanted, sizeof wanted, root));
    if (errcodes == MPI_ERRCODES_IGNORE) return;
    std::fill_n(errcodes, std::min(started, wanted), MPI_SUCCESS);
    if (started >= wanted) return;
    std::fill(errcodes + started, errcodes + wanted,
              record_error(MPI_ERR_SPAWN, fmt::format("{} of {} processes were started", started, wanted)));
  };
  try {
    hand_out(handle, nullptr, [&] { return session::spawn(comm, root, programs); });
  } catch (const Error&) {
    report(0);
    throw;
  }
  report(object<Comm>(handle, "intercomm").peers->size());
}

void comm_spawn(const char* command, char** arguments, int ranks, MPI_Info hints, int root, Comm& comm,
                MPI_Comm& handle, int* errcodes) {
  comm_spawn_multiple(1, &command, &arguments, &ranks, &hints, root, comm, handle, errcodes);
}

void comm_get_parent(MPI_Comm& handle) {
  Comm* parent = session::parent();
  handle = parent != nullptr ? MPI_Comm{AnyHandle{parent->handle()}} : MPI_COMM_NULL;
}

void warn_if_given(const Info* info, const char* key, const char* outcome) {
  if (const auto value = info != nullptr ? info->get(key) : std::nullopt) warn_of_hint(key, *value, outcome);
}

void open_port(const Info* info, char* name) {
  check_running();
  warn_if_given(info, "ip_port", "is ignored; the system chooses the port");
  warn_if_given(info, "ip_address", "is ignored; set VERBENA_TCP_INTERFACE instead");
  copy_string(session::open_port(), name, MPI_MAX_PORT_NAME);
}
void close_port(std::string_view name) { session::close_port(name); }

session::Port at_root(const char* name) {
  return [name] {
    check_pointer(name, "port_name");
    return std::string(name);
  };
}

void comm_accept(const char* name, MPI_Info hints, int root, Comm& comm, MPI_Comm& handle) {
  const Info* info = comm.rank == root ? optional_object<Info>(hints, "info") : nullptr;
  warn_if_given(info, "timeout", "is ignored by MPI_Comm_accept; only MPI_Comm_connect takes it");
  hand_out(handle, nullptr, [&] { return session::accept(intracomm(comm), root, at_root(name)); });
}

void comm_connect(const char* name, MPI_Info hints, int root, Comm& comm, MPI_Comm& handle) {
  const Info* info = comm.rank == root ? optional_object<Info>(hints, "info") : nullptr;
  const auto seconds = parse_integer(info != nullptr ? info->get("timeout").value_or("") : "");
  if (!seconds) warn_if_given(info, "timeout", "is ignored; give a whole number of seconds");
  hand_out(handle, nullptr, [&] { return session::connect(intracomm(comm), root, at_root(name), seconds); });
}

void comm_join(int socket, MPI_Comm& handle) {
  hand_out(handle, nullptr,
           [&] { return session::join(object<Comm>(MPI_COMM_SELF, "MPI_COMM_SELF"), socket); });
}

void publish_name(std::string_view service, const Info* /*info*/, std::string_view port) {
  session::publish_name(service, port);
}
void unpublish_name(std::string_view service, const Info* /*info*/, std::string_view port) {
  session::unpublish_name(service, port);
}
void lookup_name(std::string_view service, const Info* /*info*/, char* port) {
  copy_string(session::look_up_name(service), port, MPI_MAX_PORT_NAME);
}

}  // namespace
}  // namespace vb::api

#include "entries/processes.inc"
