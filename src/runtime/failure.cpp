#include "runtime/failure.hpp"

#include "base/error.hpp"
#include "base/memory_reserve.hpp"
#include "mpi_types.h"
#include "runtime/fault/detector.hpp"
#include "runtime/hooks.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::runtime {

void end_job_if_peer_matters(const netmod::Failure& failure) noexcept try {
  if (failure.exception) std::rethrow_exception(failure.exception);
  if (tolerates_faults()) {
    if (failure.peer == netmod::Failure::all_peers) leave_as_failed(failure.reason);
    return suspect(failure.peer, failure.reason);
  }
  const bool of_remote_job = failure.peer != netmod::Failure::all_peers && in_remote_job(failure.peer);
  if (of_remote_job && (!running() || !hooks.is_connected(failure.peer))) return;
  abort_job_after_pause(failure.reason);
} catch (...) {
  abort_for_exception();
}

void abort_for_exception() noexcept {
  release_memory_reserve();
  try {
    throw;
  } catch (const std::bad_alloc&) {
    abort_job_now(MPI_ERR_NO_MEM,
                  "MPI_ERR_NO_MEM: there is no memory left for the messages in progress; raise the process's "
                  "limit, or receive messages sooner");
  } catch (const std::exception& error) {
    abort_job("an operation failed in the background: {}", error.what());
  } catch (...) {
    abort_job("a callback threw an exception while MPI was making progress; catch it inside the callback");
  }
}

}  // namespace vb::runtime
