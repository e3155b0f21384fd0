// Synchronisation: which targets may be accessed now, and when operations are complete.
#pragma once

#include "rma/target.hpp"

namespace vb::rma {

// Ranks are valid. A call that does not fit the current epoch throws MPI_ERR_RMA_SYNC and changes nothing.
class Epochs {
 public:
  // Requests belong to `owner`.
  Epochs(Targets& targets, Object& owner) : targets_(targets), owner_(owner) {}

  // Before each access. Under MPI_Win_lock_all, the first one takes the target's lock.
  [[gnu::always_inline]] void admit(Target& target) {
    if (target.access() != Target::Access::open) [[unlikely]]
      open_lazily(target);
  }

  void fence(int assertion);
  pt2pt::Request& start_fence(int assertion);

  void post(const comm::Group& group, int assertion);
  void start(const comm::Group& group, int assertion);
  void complete();
  // Ends the exposure epoch if it is over, or with `block` when it is.
  bool finish_exposure(bool block);

  void lock(int rank, Target::LockType hold, int assertion);
  void unlock(int rank);
  void lock_all(int assertion);
  void unlock_all();

  [[gnu::always_inline]] void flush(int rank, CompletionScope reach) {
    Target* target = targets_.find(rank);
    if (target == nullptr || !target->direct || !passive() || target->access() != Target::Access::open) {
      return flush_slowly(rank, reach);
    }
    if (reach == CompletionScope::remote) return sync();
    order_mapped_accesses();
    keep_progress();
  }
  void flush_all(CompletionScope reach);
  // For one rank, or for all.
  pt2pt::Request& start_flush(std::optional<int> rank);
  // Orders this thread's loads and stores.
  void sync() {
    __sync_synchronize();
    keep_progress();
  }
  // Programs spin on calls that never need to wait, while their peers need progress, or this core.
  void keep_progress() {
    if (--calls_to_pause_ <= 0) [[unlikely]]
      pause();
  }

  void check_none_open();
  // Collective: afterwards nothing is in flight to or from this rank.
  void quiesce();

  // The user has pointers into other ranks' memory, so a lock cannot wait for the first MPI access.
  std::atomic<bool> loads_and_stores{false};

 private:
  enum class Epoch : std::uint8_t { none, fence, fencing, start, lock, lock_all };
  Epoch epoch() const { return epoch_.load(std::memory_order_relaxed); }
  bool passive() const { return epoch() >= Epoch::lock; }
  bool accessing() const { return epoch() != Epoch::none && (epoch() != Epoch::fence || !open_.empty()); }
  [[noreturn]] void reject(std::string_view remedy) const;

  void begin(Epoch kind);
  void open_lazily(Target& target);
  void close_all();
  bool begin_fence(int assertion);
  Target* flushable(int rank);
  void flush_slowly(int rank, CompletionScope reach);
  void complete_all(CompletionScope reach);
  void pause();
  std::vector<int> ranks_of(const comm::Group& group) const;

  Targets& targets_;
  Object& owner_;
  std::atomic<Epoch> epoch_{Epoch::none};
  static inline thread_local constinit int calls_to_pause_ = 0;

  SpinLock lock_;  // Guards the rest, and changes of epoch. Never held while waiting.
  List<Target, &Target::open_hook> open_;
  bool lock_lazily_ = false;
  std::vector<int> started_;            // The ranks given to MPI_Win_start.
  pt2pt::Request* exposure_ = nullptr;  // Finishes when all origins have called MPI_Win_complete.
};

}  // namespace vb::rma
