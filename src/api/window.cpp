// Making windows, asking about them, and synchronising on them.
#include "api/window_checks.hpp"
#include "comm/attributes.hpp"
#include "rma/serving.hpp"
#include "runtime/fault/faults.hpp"

namespace vb::api {
namespace {

using rma::CompletionScope;
using rma::Window;

void check_memory(const void* base, Count size, bool given) {
  check_not_negative(size, "size", MPI_ERR_SIZE);
  if (given && base == nullptr && size > 0) {
    throw_mpi_error(MPI_ERR_BASE, "base is a null pointer, but size is {}; pass the memory's address", size);
  }
}

// Returns the base of this rank's memory.
void* create(rma::WinArgs args, const comm::Info* info, comm::Comm& comm, MPI_Win& win) {
  check_memory(args.base, args.size, args.flavor == MPI_WIN_FLAVOR_CREATE);
  if (args.unit <= 0) throw_mpi_error(MPI_ERR_DISP, "disp_unit is {}; it must be 1 or more", args.unit);
  if (comm.inter())
    throw_mpi_error(MPI_ERR_COMM, "comm is an intercommunicator; merge it with MPI_Intercomm_merge first");
  buffers_scope = nullptr;  // The communicator's assertion is not about its windows.
  if (args.flavor == MPI_WIN_FLAVOR_CREATE && !is_memory(args.base))
    args.kind = checked_data(args.base, args.size, dtype::predefined(MPI_BYTE), "base").kind;
  const auto window = make<Window>(comm, args, info);
  win = grant(*window);
  return *window->predefined_attribute(MPI_WIN_BASE);
}

void win_create(void* base, Count size, Count unit, comm::Info* info, comm::Comm& comm, MPI_Win& win) {
  create({MPI_WIN_FLAVOR_CREATE, base, size, unit}, info, comm, win);
}

void win_allocate(Count size, Count unit, comm::Info* info, comm::Comm& comm, void*& base, MPI_Win& win) {
  base = create({MPI_WIN_FLAVOR_ALLOCATE, nullptr, size, unit}, info, comm, win);
}

void win_allocate_shared(Count size, Count unit, comm::Info* info, comm::Comm& comm, void*& base,
                         MPI_Win& win) {
  base = create({MPI_WIN_FLAVOR_SHARED, nullptr, size, unit}, info, comm, win);
}

void win_create_dynamic(comm::Info* info, comm::Comm& comm, MPI_Win& win) {
  create({MPI_WIN_FLAVOR_DYNAMIC}, info, comm, win);
}

void win_free(MPI_Win& win) {
  auto& window = object<Window>(win, "win");
  // After a fault the program may be unable to end an epoch.
  if (!window.targets.comm->has_known_fault()) window.epochs.check_none_open();
  comm::delete_attributes(window);
  window.targets.unmap_devices();
  // The call that ended an epoch has reported its failures. They do not keep the window from being freed.
  runtime::tolerates_faults() ? window.epochs.quiesce_among_survivors() : void(window.epochs.quiesce());
  rma::stop_serving(window.targets.bounds[window.targets.comm->rank].control.address);
  revoke<Window>(win, "win");
}

rma::Attachments& attachments_of(Window& window) {
  if (!window.dynamic())
    throw_mpi_error(MPI_ERR_RMA_FLAVOR, "the window is not dynamic; make it with MPI_Win_create_dynamic");
  return window.attachments;
}

void win_attach(Window& window, void* base, Count size) {
  check_memory(base, size, true);
  if (!is_memory(base)) checked_data(base, size, dtype::predefined(MPI_BYTE), "base");
  attachments_of(window).attach(base, size);
}

void win_detach(Window& window, const void* base) { attachments_of(window).detach(base); }

void win_shared_query(Window& window, int rank, MPI_Aint& size, Count& unit, void*& base) {
  if (window.dynamic()) {
    throw_mpi_error(MPI_ERR_RMA_FLAVOR,
                    "a dynamic window has no memory to query; use MPI_Win_allocate_shared");
  }
  is_target(rank, window);
  const Window::MappedMemory memory = window.shared_query(rank);
  size = memory.size;
  unit = memory.unit;
  base = memory.base;
}

void win_get_group(Window& window, MPI_Group& group) { group = grant(*window.targets.comm->group); }

void win_set_info(Window& window, comm::Info* info) {
  if (info != nullptr) window.set_info(*info);
}

void win_get_info(Window& window, MPI_Info& info) {
  info = grant(*make<comm::Info>(window.hints.values.entries()));
}

// An assertion that a call has no use for is true all the same, so only unknown bits are refused.
int checked(int assertion) {
  constexpr int known =
      MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
  if ((assertion & ~known) != 0) {
    throw_mpi_error(MPI_ERR_ASSERT, "assert is {}; pass 0, or MPI_MODE_NO... constants joined by bitwise or",
                    assertion);
  }
  return assertion;
}

void win_fence(int assertion, Window& window) {
  window.epochs.fence(checked(assertion));
  window.targets.expose_rdma_writes();
}
void win_post(comm::Group& group, int assertion, Window& window) {
  window.epochs.post(group, checked(assertion));
}
void win_start(comm::Group& group, int assertion, Window& window) {
  window.epochs.start(group, checked(assertion));
}
void win_complete(Window& window) { window.epochs.complete(); }
void win_wait(Window& window) {
  window.epochs.finish_exposure(true);
  window.targets.expose_rdma_writes();
}
void win_test(Window& window, int& flag) {
  flag = window.epochs.finish_exposure(false) ? 1 : 0;
  if (flag != 0) window.targets.expose_rdma_writes();
}

void win_lock(int lock_type, int rank, int assertion, Window& window) {
  if (lock_type != MPI_LOCK_EXCLUSIVE && lock_type != MPI_LOCK_SHARED) {
    throw_mpi_error(MPI_ERR_LOCKTYPE, "lock_type is {}; pass MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED",
                    lock_type);
  }
  const auto type = lock_type == MPI_LOCK_SHARED ? rma::LockType::shared : rma::LockType::exclusive;
  if (is_target(rank, window)) window.epochs.lock(rank, type, checked(assertion));
  window.targets.expose_rdma_writes();
}

void win_unlock(int rank, Window& window) {
  if (is_target(rank, window)) window.epochs.unlock(rank);
}

void win_lock_all(int assertion, Window& window) {
  window.epochs.lock_all(checked(assertion));
  window.targets.expose_rdma_writes();
}
void win_unlock_all(Window& window) { window.epochs.unlock_all(); }

void win_flush(int rank, Window& window) {
  if (is_target(rank, window)) window.epochs.flush(rank, CompletionScope::remote);
}

void win_flush_local(int rank, Window& window) {
  if (is_target(rank, window)) window.epochs.flush(rank, CompletionScope::local);
}

void win_flush_all(Window& window) { window.epochs.flush_all(CompletionScope::remote); }
void win_flush_local_all(Window& window) { window.epochs.flush_all(CompletionScope::local); }
void win_sync(Window& window) {
  window.epochs.sync();
  window.targets.expose_rdma_writes();
}

void win_ifence(int assertion, Window& window, MPI_Request& request) {
  request = AnyHandle{window.epochs.start_fence(checked(assertion)).handle()};
}

void win_iflush(int rank, Window& window, MPI_Request& request) {
  request = AnyHandle{
      (is_target(rank, window) ? window.epochs.start_flush(rank) : pt2pt::finished_request()).handle()};
}

void win_iflush_all(Window& window, MPI_Request& request) {
  request = AnyHandle{window.epochs.start_flush(std::nullopt).handle()};
}

}  // namespace
}  // namespace vb::api

#include "entries/window.inc"
