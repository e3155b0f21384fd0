#include "pt2pt/generalized.hpp"

#include "api/requests.hpp"
#include "entries/extension_callbacks.inc"

namespace vb::api {
namespace {

void driven_grequest_start(MPI_Grequest_query_function* query, MPI_Grequest_free_function* free,
                           MPI_Grequest_cancel_function* cancel, MPIX_Grequest_poll_function* poll,
                           MPIX_Grequest_wait_function* wait, void* state, MPI_Request& request) {
  pt2pt::GeneralizedCallbacks user;
  if (query != nullptr) user.query = [=](MPI_Status& status) { return query(state, &status); };
  if (free != nullptr) user.free = [=] { return free(state); };
  if (cancel != nullptr) user.cancel = [=](bool complete) { return cancel(state, complete ? 1 : 0); };
  if (poll != nullptr) user.poll = [=](MPI_Status& status) { return poll(state, &status); };
  if (wait != nullptr) {
    user.wait = [=](double seconds, MPI_Status& status) mutable { return wait(1, &state, seconds, &status); };
  }
  request = issue(pt2pt::start_generalized(std::move(user)));
}

void grequest_start(MPI_Grequest_query_function* query, MPI_Grequest_free_function* free,
                    MPI_Grequest_cancel_function* cancel, void* state, MPI_Request& request) {
  driven_grequest_start(query, free, cancel, nullptr, nullptr, state, request);
}

void grequest_complete(pt2pt::Request& request) { pt2pt::complete_generalized(request); }

}  // namespace
}  // namespace vb::api

#include "entries/generalized.inc"
