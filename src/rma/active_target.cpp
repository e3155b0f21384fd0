// Fence, and post, start, complete and wait. Origins complete their operations at the target themselves, so
// a target only has to learn that they have done so: by a barrier, or by an empty message from each.
#include <exception>

#include "base/error.hpp"
#include "coll/collectives.hpp"
#include "coll/recovery.hpp"
#include "coll/shm/short_calls.hpp"
#include "protocol/transfer.hpp"
#include "pt2pt/batch.hpp"
#include "rma/epochs.hpp"

namespace vb::rma {
namespace {

enum Notice { posted, completed };

// A window has at most one notice of each kind on its way to a rank, so notices need no flow control.
void send_notices(comm::Comm& comm, const std::vector<int>& ranks, Notice notice) {
  for (const int rank : ranks) {
    const Guard guard = comm.channel->guard();
    protocol::notify(comm.vc(rank), {comm.context, comm.rank, notice});
  }
  // The application may compute for long after this call, so it waits until the notices have left. But
  // MPI_Win_post must not block on a rank that is not taking the application's messages. The call that
  // completes those messages will also send the notice.
  for (const int rank : ranks) {
    runtime::wait_until(*comm.channel, [&] {
      const Guard guard = comm.channel->guard();
      runtime::VirtualConnection& vc = comm.vc(rank);
      return !vc.has_queued(runtime::Priority::control) ||
             (notice == posted && vc.has_queued(runtime::Priority::user));
    });
  }
}

runtime::Task receive_notices(comm::Comm& comm, std::vector<int> ranks, Notice notice) {
  pt2pt::Batch batch(*comm.channel);
  for (const int rank : ranks) batch.receive({comm.context, rank, notice}, {});
  co_await batch;
  batch.check();
}

// The other ranks wait in the barrier, so a flush that fails is reported only after it.
template <class OpenNext>
runtime::Task run_fence(runtime::Task flush, runtime::Task barrier, OpenNext open_next) {
  std::exception_ptr error;
  try {
    co_await flush;
  } catch (...) {
    error = std::current_exception();
  }
  try {
    co_await barrier;
  } catch (...) {
    error = std::current_exception();
  }
  open_next();
  if (error) std::rethrow_exception(error);
}

}  // namespace

// False if the assertion says that the fence neither ends an epoch nor opens one. All ranks must assert that
// together, so they all skip the barrier.
bool Epochs::begin_fence(int assertion) {
  const Guard guard(lock_);
  if (epoch() > Epoch::fence) reject("end it before a fence");
  if (exposure_ != nullptr)
    throw_mpi_error(MPI_ERR_RMA_SYNC, "an epoch of MPI_Win_post is open; call MPI_Win_wait first");
  if ((assertion & MPI_MODE_NOPRECEDE) != 0 && !open_.empty()) {
    throw_mpi_error(MPI_ERR_RMA_SYNC, "operations precede this fence; leave out MPI_MODE_NOPRECEDE");
  }
  close_all();
  constexpr int idle = MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
  const bool needed = (assertion & idle) != idle;
  epoch_.store(needed ? Epoch::fencing : Epoch::none, std::memory_order_relaxed);
  return needed;
}

void Epochs::fence(int assertion) {
  if (!begin_fence(assertion)) return;
  netmod::Status status = netmod::Status::ok;
  try {
    status = quiesce();
  } catch (...) {
    epoch_.store(Epoch::none, std::memory_order_relaxed);
    throw;
  }
  epoch_.store((assertion & MPI_MODE_NOSUCCEED) != 0 ? Epoch::none : Epoch::fence, std::memory_order_relaxed);
  check(status);
}

pt2pt::Request& Epochs::start_fence(int assertion) {
  if (!begin_fence(assertion)) return pt2pt::finished_request();
  const Epoch next = (assertion & MPI_MODE_NOSUCCEED) != 0 ? Epoch::none : Epoch::fence;
  comm::Comm& comm = *targets_.comm;
  order_mapped_accesses();
  const auto open_next = [this, next] {
    order_mapped_accesses();
    // The task holds the guard of the communicator's channel, and only that channel carries NIC atomics.
    if (&targets_.channel == targets_.comm->channel) targets_.forget_lost_replies();
    epoch_.store(next, std::memory_order_relaxed);
    targets_.expose_rdma_writes();
  };
  return pt2pt::start_task(
      *comm.channel, &owner_,
      run_fence(targets_.flush(targets_.busy(CompletionScope::remote)), coll::barrier(comm), open_next));
}

netmod::Status Epochs::quiesce() {
  const netmod::Status status = end_with(complete_all(CompletionScope::remote));
  coll::blocking_barrier(*targets_.comm);
  order_mapped_accesses();
  return status;
}

void Epochs::quiesce_among_survivors() {
  std::ignore = complete_all(CompletionScope::remote);
  if (exposure_ != nullptr) std::exchange(exposure_, nullptr)->abandon();
  coll::meet_survivors(*targets_.comm);
  order_mapped_accesses();
}

std::vector<int> Epochs::ranks_of(const comm::Group& group) const {
  std::vector<int> ranks;
  for (int member = 0; member < group.size(); ++member) {
    ranks.push_back(targets_.comm->group->rank_of(group[member]));
    if (ranks.back() == MPI_UNDEFINED) {
      throw_mpi_error(MPI_ERR_GROUP,
                      "member {} of the group is not in the window; use a subset of the window's group",
                      member);
    }
  }
  return ranks;
}

void Epochs::post(const comm::Group& group, int assertion) {
  std::vector<int> origins = ranks_of(group);
  comm::Comm& comm = *targets_.comm;
  {
    const Guard guard(lock_);
    if (exposure_ != nullptr)
      throw_mpi_error(MPI_ERR_RMA_SYNC, "the window is posted already; call MPI_Win_wait first");
    if (epoch() == Epoch::fencing || (epoch() == Epoch::fence && accessing()))
      reject("end it before posting");
    exposure_ = &pt2pt::start_task(*comm.channel, &owner_, receive_notices(comm, origins, completed));
  }
  order_mapped_accesses();
  if ((assertion & MPI_MODE_NOCHECK) == 0) send_notices(comm, origins, posted);
}

void Epochs::start(const comm::Group& group, int assertion) {
  std::vector<int> ranks = ranks_of(group);
  {
    const Guard guard(lock_);
    begin(Epoch::start);
    started_ = ranks;
  }
  comm::Comm& comm = *targets_.comm;
  try {
    if ((assertion & MPI_MODE_NOCHECK) == 0)
      pt2pt::run_task(*comm.channel, receive_notices(comm, std::move(ranks), posted));
  } catch (...) {
    const Guard guard(lock_);
    started_.clear();
    epoch_.store(Epoch::none, std::memory_order_relaxed);
    throw;
  }
  order_mapped_accesses();
  const Guard guard(lock_);
  for (const int rank : started_) {
    open_.push_back(targets_[rank]);
    targets_[rank].epoch.open();
  }
}

void Epochs::complete() {
  std::vector<int> ranks;
  {
    const Guard guard(lock_);
    if (epoch() != Epoch::start) reject("call MPI_Win_start before MPI_Win_complete");
    close_all();
    ranks.swap(started_);
    epoch_.store(Epoch::none, std::memory_order_relaxed);
  }
  const netmod::Status status = end_with(complete_all(CompletionScope::remote));
  send_notices(*targets_.comm, ranks, completed);
  check(status);
}

bool Epochs::finish_exposure(bool block) {
  const auto over = [this] {
    const Guard guard(lock_);
    if (exposure_ == nullptr)
      throw_mpi_error(MPI_ERR_RMA_SYNC, "the window is not posted; call MPI_Win_post first");
    return exposure_->done();
  };
  if (block) {
    targets_.wait_until(over);
  } else if (!runtime::test(*targets_.comm->channel, over)) {
    return false;
  }
  order_mapped_accesses();
  const Guard guard(lock_);
  if (exposure_ == nullptr) return true;
  const bool has_failed = exposure_->status.error != MPI_SUCCESS;
  std::exchange(exposure_, nullptr)->retire();
  if (has_failed) check(netmod::Status::failed);
  return true;
}

}  // namespace vb::rma
