#include "session/session.hpp"

#include "base/text.hpp"
#include "comm/hints.hpp"
#include "mpi_types.h"
#include "pt2pt/quiesce.hpp"
#include "runtime/runtime.hpp"
#include "session/launch_info.hpp"
#include "session/world.hpp"

namespace vb::session {

Ref<comm::Session> start(const comm::Info* info) {
  const auto hint = [info](const char* key) { return info != nullptr ? info->get(key) : std::nullopt; };
  if (const auto level = hint("thread_level"); level && !thread_level_named(*level)) {
    throw_mpi_error(MPI_ERR_ARG,
                    "thread_level is '{}'; use MPI_THREAD_SINGLE, _FUNNELED, _SERIALIZED or _MULTIPLE",
                    *level);
  }
  auto session = make<comm::Session>();
  // Whatever level this one asks for, another thread may be using another session.
  runtime::acquire(true, /*waits=*/false);
  session->memory_kinds = comm::memory_kinds(hint(comm::memory_kinds_key).value_or(requested_memory_kinds()));
  if (const auto asserted = hint(comm::asserted_kinds_key);
      asserted && comm::accept_asserted_kinds(*asserted)) {
    session->asserted_kinds = *asserted;
    session->has_only_host_buffers = comm::promises_host_buffers(*info, nullptr);
  }
  if (!world_started()) publish_launch_info(MPI_THREAD_MULTIPLE);
  return session;
}

void end(const comm::Session& session) {
  pt2pt::quiesce([&](const comm::Comm& comm) { return comm.session.get() == &session; });
  runtime::release(false);
}

Ref<comm::Info> hints_of(const comm::Session& session) {
  auto hints = make<comm::Info>(comm::Info::Entries{{"thread_level", thread_level_name(MPI_THREAD_MULTIPLE)},
                                                    {comm::memory_kinds_key, session.memory_kinds}});
  if (!session.asserted_kinds.empty()) hints->set(comm::asserted_kinds_key, session.asserted_kinds);
  return hints;
}

Ref<comm::Group> process_set(comm::Session& session, std::string_view name) {
  const std::string wanted = lower(trim(name));
  const bool world = wanted == lower(process_sets[0]);
  if (!world && wanted != lower(process_sets[1])) return {};
  auto group = world ? make<comm::Group>(0, 1, static_cast<int>(runtime::job_size()))
                     : make<comm::Group>(runtime::self(), 1, 1);
  group->session = &session;
  return group;
}

}  // namespace vb::session
