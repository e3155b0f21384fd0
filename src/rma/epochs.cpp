// The state of an access epoch, and passive-target synchronisation. Active target is in active_target.cpp.
#include "rma/epochs.hpp"

#include "base/error.hpp"
#include "rma/locks.hpp"
#include "runtime/runtime.hpp"

namespace vb::rma {

using Access = Target::Access;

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

// A fence opens an epoch only if operations follow it.
void Epochs::begin(Epoch kind) {
  if (accessing()) reject("end it before opening another");
  epoch_.store(kind, std::memory_order_relaxed);
}

void Epochs::open_lazily(Target& target) {
  bool first = false;
  bool needs_lock = false;
  {
    const Guard guard(lock_);
    first = target.access() == Access::closed;
    if (first) {
      if (epoch() != Epoch::fence && epoch() != Epoch::lock_all) {
        reject(
            fmt::format("first open an epoch that covers rank {}, with a fence, start or lock", target.rank));
      }
      needs_lock = epoch() == Epoch::lock_all && lock_lazily_;
      target.set_access(Access::opening);
      open_.push_back(target);
    }
  }
  if (!first) {  // Another thread is taking the lock.
    return targets_.wait_until([&] { return target.access() != Access::opening; });
  }
  if (needs_lock) acquire(target, Target::LockType::shared);
  target.set_access(Access::open);
}

void Epochs::close_all() {
  while (Target* target = open_.pop_front()) target->set_access(Access::closed);
}

void Epochs::lock(int rank, Target::LockType hold, int assertion) {
  Target& target = targets_[rank];
  {
    const Guard guard(lock_);
    if (epoch() != Epoch::lock) begin(Epoch::lock);
    if (target.access() != Access::closed) {
      throw_mpi_error(MPI_ERR_RMA_SYNC, "this process has locked rank {} already; call MPI_Win_unlock first",
                      rank);
    }
    target.set_access(Access::opening);
    open_.push_back(target);
  }
  (assertion & MPI_MODE_NOCHECK) == 0 ? acquire(target, hold) : __sync_synchronize();
  target.set_access(Access::open);
}

void Epochs::unlock(int rank) {
  Target& target = targets_[rank];
  if (epoch() != Epoch::lock || target.access() != Access::open) {
    reject(fmt::format("call MPI_Win_lock for rank {} before unlocking it", rank));
  }
  if (target.hold == Target::LockType::none || !target.direct) __sync_synchronize();
  if (target.hold != Target::LockType::none) target.wait();
  start_release(target);
  target.wait();
  {
    const Guard guard(lock_);
    target.set_access(Access::closed);
    open_.remove(target);
    if (open_.empty()) epoch_.store(Epoch::none, std::memory_order_relaxed);
  }
  keep_progress();
}

void Epochs::lock_all(int assertion) {
  {
    const Guard guard(lock_);
    begin(Epoch::lock_all);
    lock_lazily_ = (assertion & MPI_MODE_NOCHECK) == 0;
  }
  if ((assertion & MPI_MODE_NOCHECK) != 0) return __sync_synchronize();
  // Memory that the user can load from and store to is locked now.
  if (!loads_and_stores.load(std::memory_order_relaxed)) return open_lazily(targets_.self());
  for (int rank = 0; rank < targets_.comm->size(); ++rank) {
    if (targets_.on_node(rank)) open_lazily(targets_[rank]);
  }
}

void Epochs::unlock_all() {
  if (epoch() != Epoch::lock_all) reject("call MPI_Win_lock_all before MPI_Win_unlock_all");
  if (lock_lazily_) complete_all(CompletionScope::local);
  __sync_synchronize();
  for (Target* target = open_.front(); target != nullptr; target = decltype(open_)::next(*target)) {
    start_release(*target);
  }
  complete_all(CompletionScope::local);
  {
    const Guard guard(lock_);
    close_all();
    epoch_.store(Epoch::none, std::memory_order_relaxed);
  }
  keep_progress();
}

// Null if the epoch has not touched the rank.
Target* Epochs::flushable(int rank) {
  Target* target = targets_.find(rank);
  if (passive() && target != nullptr && target->access() == Access::open) {
    return target;
  }
  if (epoch() != Epoch::lock_all) reject(fmt::format("a flush needs a lock on rank {}", rank));
  return nullptr;
}

void Epochs::flush_slowly(int rank, CompletionScope reach) {
  if (Target* target = flushable(rank)) {
    if (reach == CompletionScope::remote) target->start_flush();
    target->wait();
  }
  sync();
}

void Epochs::complete_all(CompletionScope reach) {
  order_mapped_accesses();
  if (targets_.all_direct) return;
  const std::vector<Target*> busy = targets_.busy(reach);
  if (reach == CompletionScope::remote) {
    for (Target* target : busy) target->start_flush();
  }
  for (Target* target : busy) target->wait();
}

void Epochs::flush_all(CompletionScope reach) {
  if (!passive()) reject("a flush needs a lock");
  complete_all(reach);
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

void Epochs::pause() {
  calls_to_pause_ = runtime::oversubscribed() ? 16 : 256;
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
