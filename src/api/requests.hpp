// Handing a request to the user, and reporting its end.
#pragma once

#include "api/checks.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::api {

// `request = issue(started)`.
inline AnyHandle issue(pt2pt::Request& request) { return {request.handle()}; }

// Retires a finished request that failed, and throws its error.
[[noreturn]] void throw_failure(pt2pt::Request& request);

// Reports a finished request in `status` and retires it. Throws if it failed.
[[gnu::always_inline]] inline void conclude(pt2pt::Request& request, MPI_Status* status) {
  request.status.store(status);
  if (request.status.error != MPI_SUCCESS) [[unlikely]]
    throw_failure(request);
  if (!request.pooled) return request.retire();
  const Guard guard = request.channel->guard();
  static_cast<pt2pt::TransferRequest&>(request).recycle();
}

[[gnu::cold]] void wait_unless_stalled(pt2pt::Request& request);

// The blocking form of an operation.
[[gnu::always_inline]] inline void wait_for(pt2pt::Request& request, MPI_Status* status = MPI_STATUS_IGNORE) {
  if (!request.done()) {
    const auto is_over = [&] { return request.done() || request.driven.load(std::memory_order_relaxed); };
    runtime::wait_until(*request.channel, is_over, 0, runtime::EndedBy::channel);
    if (!request.done()) [[unlikely]]
      wait_unless_stalled(request);
  }
  conclude(request, status);
}

// Runs `action` on a request, raising its errors on the request's communicator or window.
template <class Action>
void on_request(MPI_Request handle, Action action) {
  auto& request = object<pt2pt::Request>(handle, "request");
  try {
    std::invoke(action, request);
  } catch (Error& error) {
    error.raised_on = request.owner;
    throw;
  }
}

}  // namespace vb::api
