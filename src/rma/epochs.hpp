// Synchronisation: which targets may be accessed now, and when operations are complete.
#pragma once

#include <atomic>
#include <optional>
#include <string_view>
#include <vector>

#include "pt2pt/request.hpp"
#include "rma/target.hpp"

namespace vb::rma {

// Ranks are valid. A call that does not fit the current epoch throws MPI_ERR_RMA_SYNC and changes nothing.
// A call that completes operations throws if one has failed, but only after it has waited for all the others
// and ended its epoch. A lock that cannot be acquired leaves its target closed.
class Epochs {
 public:
  // Requests belong to `owner`.
  Epochs(Targets& targets, Object& owner) : targets_(targets), owner_(owner) {}

  // Called before each access. Under MPI_Win_lock_all, the first one takes the target's lock.
  [[gnu::always_inline]] void ensure_open(Target& target) {
    if (!target.epoch.is_open()) [[unlikely]]
      open_lazily(target);
  }

  void fence(int assertion);
  pt2pt::Request& start_fence(int assertion);

  void post(const comm::Group& group, int assertion);
  void start(const comm::Group& group, int assertion);
  void complete();
  // MPI_Win_test, or with `block` MPI_Win_wait. True if the exposure epoch has ended.
  bool finish_exposure(bool block);

  void lock(int rank, LockType type, int assertion);
  void unlock(int rank);
  void lock_all(int assertion);
  void unlock_all();

  [[gnu::always_inline]] void flush(int rank, CompletionScope scope) {
    Target* target = targets_.find(rank);
    if (target == nullptr || !target->route.direct() || !passive() || !target->epoch.is_open()) {
      return flush_general(rank, scope);
    }
    if (scope == CompletionScope::remote) return sync();
    order_mapped_accesses();
    keep_progress();
  }
  void flush_all(CompletionScope scope);
  // A nonblocking flush of one rank, or of all.
  pt2pt::Request& start_flush(std::optional<int> rank);
  // Orders this thread's loads and stores.
  void sync() {
    __sync_synchronize();
    keep_progress();
  }
  // A program may spin on calls that never have to wait, while its peers need it to make progress or to yield
  // the core. So every so many of those calls poll.
  void keep_progress() {
    if (--calls_until_poll_ <= 0) [[unlikely]]
      poll_once();
  }

  void check_none_open();
  // Collective. Afterwards nothing is in flight to or from this rank. Returns the status of its operations.
  netmod::Status quiesce();
  // The same for the end of a window whose ranks may have failed, in any epoch.
  void quiesce_among_survivors();

  // The user has pointers into other ranks' memory, so a lock cannot wait for the first MPI access.
  std::atomic<bool> loads_and_stores{false};

 private:
  // `fencing` lasts from the start of a fence to its end.
  enum class Epoch : std::uint8_t { none, fence, fencing, start, lock, lock_all };
  Epoch epoch() const { return epoch_.load(std::memory_order_relaxed); }
  bool passive() const { return epoch() >= Epoch::lock; }
  // A fence opens an access epoch only if operations follow it.
  bool accessing() const { return epoch() != Epoch::none && (epoch() != Epoch::fence || !open_.empty()); }
  [[noreturn]] void reject(std::string_view remedy) const;

  void begin(Epoch kind);
  void open_lazily(Target& target);
  void acquire_and_open(Target& target, LockType type);
  void close(Target& target);
  void close_all();
  netmod::Status end_lock_all();
  bool begin_fence(int assertion);
  Target* flushable(int rank);
  void flush_general(int rank, CompletionScope scope);
  netmod::Status complete_all(CompletionScope scope);
  // Returns `status`, which is that of an epoch that has ended on one target or on all.
  netmod::Status end_with(netmod::Status status, const Target* only = nullptr);
  void poll_once();
  std::vector<int> ranks_of(const comm::Group& group) const;

  Targets& targets_;
  Object& owner_;
  std::atomic<Epoch> epoch_{Epoch::none};
  static inline thread_local constinit int calls_until_poll_ = 0;

  SpinLock lock_;  // Guards the members below, and changes of `epoch_`. It is never held while waiting.
  List<Target, &Target::open_hook_> open_;  // Exactly the targets that are not closed.
  bool lock_lazily_ =
      false;  // Whether this MPI_Win_lock_all takes locks, as it does without MPI_MODE_NOCHECK.
  std::vector<int> started_;            // The ranks given to MPI_Win_start.
  pt2pt::Request* exposure_ = nullptr;  // Finishes when all origins have called MPI_Win_complete.
};

}  // namespace vb::rma
