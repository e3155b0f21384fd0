// Sessions and process sets.
#include "api/strings.hpp"
#include "session/session.hpp"

namespace vb::api {
namespace {

using comm::Info;
using comm::Session;

void session_init(const Info* info, comm::Errhandler& handler, MPI_Session& handle) {
  handle = MPI_SESSION_NULL;
  handler.check_serves(Kind::session);
  const Ref<Session> started = session::start(info);
  started->set_errhandler(&handler);
  handle = grant(*started);
}

// Its groups and communicators keep a session's object alive after it has ended.
Session& still_open(Session& session) {
  if (!session.granted())
    throw_mpi_error(MPI_ERR_SESSION, "the session was finalized; start another with MPI_Session_init");
  return session;
}

void session_finalize(MPI_Session& handle) {
  session::end(still_open(object<Session>(handle, "session")));
  revoke<Session>(handle, "session");
}

void session_get_info(Session& session, MPI_Info& info) {
  info = grant(*session::hints_of(still_open(session)));
}

void session_get_num_psets(Session& session, const Info* /*info*/, int& count) {
  still_open(session);
  count = session::process_sets.size();
}

void session_get_nth_pset(Session& session, const Info* /*info*/, int n, int& length, char* name) {
  still_open(session);
  if (n < 0 || n >= std::ssize(session::process_sets)) {
    throw_mpi_error(MPI_ERR_ARG, "n is {}; use 0 to {}", n, session::process_sets.size() - 1);
  }
  return_string(session::process_sets.at(n), name, length);
}

Ref<comm::Group> process_set(Session& session, std::string_view name) {
  Ref<comm::Group> group = session::process_set(still_open(session), name);
  if (!group)
    throw_mpi_error(MPI_ERR_ARG, "there is no process set '{}'; MPI_Session_get_nth_pset lists them", name);
  return group;
}

void session_get_pset_info(Session& session, std::string_view name, MPI_Info& info) {
  info = grant(*make<Info>(Info::Entries{{"mpi_size", std::to_string(process_set(session, name)->size())}}));
}

void group_from_session_pset(Session& session, std::string_view name, MPI_Group& group) {
  group = MPI_GROUP_NULL;
  group = grant(*process_set(session, name));
}

}  // namespace
}  // namespace vb::api

#include "entries/sessions.inc"
