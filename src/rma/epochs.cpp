// The state of an access epoch, and passive-target synchronisation. Active target is in active_target.cpp.
#include "rma/epochs.hpp"

#include "base/error.hpp"
#include "rma/locks.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {

using netmod::Status;
using State = TargetEpoch::State;

void Epochs::reject(std::string_view remedy) const {
  static constexpr std::array states{"no access epoch is open",
                                     "a fence epoch is open",
                                     "a nonblocking fence has not finished",
                                     "an epoch of MPI_Win_start is open",
                                     "an epoch of MPI_Win_lock is open",
                                     "an epoch of MPI_Win_lock_all is open"};
  throw_mpi_error(MPI_ERR_RMA_SYNC, "{} on the window; {}", states.at(static_cast<std::size_t>(epoch())),
                  remedy);
}

void Epochs::begin(Epoch kind) {
  VB_ASSERT(!threaded() || lock_.held_by_this_thread());
  if (accessing()) reject("end it before opening another");
  epoch_.store(kind, std::memory_order_relaxed);
}

// Fences and MPI_Win_lock_all cover every rank, but a target is opened only at its first access.
void Epochs::open_lazily(Target& target) {
  bool first = false;
  bool needs_lock = false;
  {
    const Guard guard(lock_);
    first = target.epoch.state() == State::closed;
    if (first) {
      if (epoch() != Epoch::fence && epoch() != Epoch::lock_all) {
        reject(
            fmt::format("first open an epoch that covers rank {}, with a fence, start or lock", target.rank));
      }
      needs_lock = epoch() == Epoch::lock_all && lock_lazily_;
      target.epoch.begin_opening();
      open_.push_back(target);
    }
  }
  if (first) return needs_lock ? acquire_and_open(target, LockType::shared) : target.epoch.open();
  // Another thread is acquiring the lock. If that fails, this thread tries for itself.
  targets_.wait_until([&] { return target.epoch.state() != State::opening; });
  ensure_open(target);
}

void Epochs::acquire_and_open(Target& target, LockType type) {
  try {
    acquire(target, type);
  } catch (...) {
    close(target);
    throw;
  }
  target.epoch.open();
}

// An epoch of MPI_Win_lock ends with its last target.
void Epochs::close(Target& target) {
  const Guard guard(lock_);
  target.epoch.close();
  open_.remove(target);
  if (open_.empty() && epoch() == Epoch::lock) epoch_.store(Epoch::none, std::memory_order_relaxed);
}

void Epochs::close_all() {
  VB_ASSERT(!threaded() || lock_.held_by_this_thread());
  while (Target* target = open_.pop_front()) target->epoch.close();
}

void Epochs::lock(int rank, LockType type, int assertion) {
  targets_.check_alive(rank);
  Target& target = targets_[rank];
  {
    const Guard guard(lock_);
    if (epoch() != Epoch::lock) begin(Epoch::lock);
    if (target.epoch.state() != State::closed) {
      throw_mpi_error(MPI_ERR_RMA_SYNC, "this process has locked rank {} already; call MPI_Win_unlock first",
                      rank);
    }
    target.epoch.begin_opening();
    open_.push_back(target);
  }
  if ((assertion & MPI_MODE_NOCHECK) == 0) return acquire_and_open(target, type);
  __sync_synchronize();
  target.epoch.open();
}

void Epochs::unlock(int rank) {
  Target& target = targets_[rank];
  if (epoch() != Epoch::lock || !target.epoch.is_open()) {
    reject(fmt::format("call MPI_Win_lock for rank {} before unlocking it", rank));
  }
  const bool locked = target.epoch.lock() != LockType::none;
  // A release by a CPU atomic is a full barrier already.
  if (!locked || !target.route.direct()) __sync_synchronize();
  if (locked && !target.route.direct()) {
    // Gets and packed puts have to finish before the release. A target keeps a bad status, so the second wait
    // reports it.
    target.confirm_packed_puts();
    target.wait();
  }
  start_release(target);
  const Status status = end_with(target.wait(), &target);
  close(target);
  keep_progress();
  check(status);
  targets_.check_alive(rank);
}

void Epochs::lock_all(int assertion) {
  {
    const Guard guard(lock_);
    begin(Epoch::lock_all);
    lock_lazily_ = (assertion & MPI_MODE_NOCHECK) == 0;
  }
  if ((assertion & MPI_MODE_NOCHECK) != 0) return __sync_synchronize();
  // Memory that the user can load from and store to is locked now.
  try {
    if (!loads_and_stores.load(std::memory_order_relaxed)) return open_lazily(targets_.self());
    for (const int rank : targets_.local_ranks) open_lazily(targets_[rank]);
  } catch (...) {
    end_lock_all();
    throw;
  }
}

void Epochs::unlock_all() {
  if (epoch() != Epoch::lock_all) reject("call MPI_Win_lock_all before MPI_Win_unlock_all");
  const Status status = end_lock_all();
  keep_progress();
  check(status);
}

// The steps are those of `unlock`, for every open target.
Status Epochs::end_lock_all() {
  if (lock_lazily_) {
    for (Target* target = open_.front(); target != nullptr; target = decltype(open_)::next(*target)) {
      target->confirm_packed_puts();
    }
    complete_all(CompletionScope::local);
  }
  __sync_synchronize();
  for (Target* target = open_.front(); target != nullptr; target = decltype(open_)::next(*target)) {
    start_release(*target);
  }
  const Status status = end_with(complete_all(CompletionScope::local));
  const Guard guard(lock_);
  close_all();
  epoch_.store(Epoch::none, std::memory_order_relaxed);
  return status;
}

// Returns the target of a flush, or null if MPI_Win_lock_all covers the rank but nothing has accessed it.
Target* Epochs::flushable(int rank) {
  Target* target = targets_.find(rank);
  if (passive() && target != nullptr && target->epoch.is_open()) {
    return target;
  }
  if (epoch() != Epoch::lock_all) reject(fmt::format("a flush needs a lock on rank {}", rank));
  return nullptr;
}

void Epochs::flush_general(int rank, CompletionScope scope) {
  if (Target* target = flushable(rank)) {
    if (scope == CompletionScope::remote) target->start_flush();
    check(target->wait());
  }
  sync();
  targets_.check_alive(rank);
}

Status Epochs::complete_all(CompletionScope scope) {
  order_mapped_accesses();
  if (targets_.all_direct) return Status::ok;
  const std::vector<Target*> busy = targets_.busy(scope);
  if (scope == CompletionScope::remote) {
    for (Target* target : busy) target->start_flush();
  }
  Status result = Status::ok;
  for (Target* target : busy) {
    if (const Status status = target->wait(); status != Status::ok) result = status;
  }
  return result;
}

Status Epochs::end_with(Status status, const Target* only) {
  if (status == Status::ok) [[likely]]
    return status;
  const Guard guard = targets_.channel.guard();
  targets_.forget_lost_replies(only);
  return status;
}

void Epochs::flush_all(CompletionScope scope) {
  if (!passive()) reject("a flush needs a lock");
  check(complete_all(scope));
  sync();
}

pt2pt::Request& Epochs::start_flush(std::optional<int> rank) {
  std::vector<Target*> flushed;
  if (!rank) {
    if (!passive()) reject("a flush needs a lock");
    flushed = targets_.busy(CompletionScope::remote);
  } else if (Target* target = flushable(*rank)) {
    flushed.push_back(target);
  }
  sync();
  return pt2pt::start_task(*targets_.comm->channel, &owner_, targets_.flush(flushed));
}

void Epochs::poll_once() {
  calls_until_poll_ = runtime::oversubscribed() ? 16 : 256;
  runtime::Channel& channel = *targets_.comm->channel;
  if (!runtime::progress(channel)) runtime::note_fruitless_test(channel);
}

void Epochs::check_none_open() {
  const Guard guard(lock_);
  if (accessing()) reject("end it before freeing the window");
  if (exposure_ != nullptr)
    throw_mpi_error(MPI_ERR_RMA_SYNC, "an epoch of MPI_Win_post is open; call MPI_Win_wait first");
}

}  // namespace vb::rma
