// An origin's view of the ranks of a window, and the count of what is in flight to each.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/sparse_table.hpp"
#include "comm/comm.hpp"
#include "rma/layouts.hpp"
#include "rma/memory.hpp"
#include "rma/ordering.hpp"
#include "rma/route.hpp"
#include "rma/target_epoch.hpp"
#include "runtime/progress.hpp"
#include "runtime/task.hpp"

namespace vb::rma {

// Where an operation is to be complete: at the origin, or at the target too.
enum class CompletionScope { local, remote };

// Raises the error of an operation that has ended with a bad status.
inline void check(netmod::Status status) {
  if (status != netmod::Status::ok) [[unlikely]]
    runtime::Channel::throw_for(status);
}

class Targets;

// One rank of a window, made on first use. Its parts are held by value, so that a quick access reaches them
// all from one pointer.
//
// As a Completion, under the guard of `channel`, it counts the operations that are unfinished here; those
// with a completion of their own count as one. The target drains each time that the count returns to 0. A
// failure stays in its status for good. A lost reply stays until the epoch ends, so that every thread that
// completes operations here learns of it.
class Target : private Completion {
 public:
  Target(Targets& all, int rank);
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;

  // For operations that only a flush or the end of the epoch will wait for.
  Completion& completion() { return *this; }
  Ordering& ordering() {
    channel.assert_guarded();
    return ordering_;
  }
  // Whether this CPU accumulates integers under the lock in the target's Control, and not by atomics.
  bool by_lock() const;

  // Calls `attempt` with the guard held until it answers something other than retry.
  template <class Attempt>
  void post(Attempt attempt);
  // Takes the result of one attempt, with the guard held. False if the attempt has to be repeated.
  bool record_post(netmod::Post result);
  // The status of operations that were counted in `own`, with the guard held. It includes the target's
  // failure, because a post that fails is recorded only there.
  netmod::Status status_of(const Completion& own) const {
    channel.assert_guarded();
    return status == netmod::Status::ok || status == netmod::Status::reply_lost ? own.status : status;
  }

  // Calls `issue(completion)` and waits for what that counts, but for nothing else. Then throws if it failed.
  // The completion is on the stack, so `issue` must not throw once it has posted, and the wait is never
  // cancelled.
  template <class Issue>
  void await(Issue issue) {
    check(await_status(issue));
  }
  template <class Issue>
  netmod::Status await_status(Issue issue);
  // Atomics on a control word, which wait for its earlier value. If a link fails they still take effect
  // once, but may return nothing.
  std::optional<std::uint64_t> try_fetch_add(Word word, std::uint64_t add);
  std::optional<std::uint64_t> try_compare_swap(Word word, std::uint64_t expected, std::uint64_t desired);
  // If the earlier value is lost, this returns a later one, less `add`.
  std::uint64_t fetch_add(Word word, std::uint64_t add);

  // Waits until everything issued so far is complete at the origin, or has failed.
  netmod::Status wait() { return route.direct() ? netmod::Status::ok : wait_for_drain(); }
  // After this, `wait` also waits until those operations are complete at the target.
  void start_flush() {
    route.accumulates().flush(*this);
    if (&route.transfers() != &route.accumulates()) route.transfers().flush(*this);
    confirm_packed_puts();
  }
  // The same for the puts that went through the twin, which an atomic of the NIC could overtake.
  void confirm_packed_puts() {
    if (Target* twin = twin_.load(std::memory_order_acquire)) [[unlikely]]
      confirm_by(*twin);
  }
  // In a window with NIC atomics: the same rank as handlers reach it, made on first use. See packed.cpp.
  Target& twin();
  // The three steps of `wait`, for a task. Only the first takes the guard. It returns the argument for the
  // second, or nothing if no operation is unfinished.
  std::optional<std::uint32_t> next_drain();
  bool has_drained(std::uint32_t drain) const { return drains_.load(std::memory_order_acquire) != drain; }
  netmod::Status drained_status() const { return drained_status_.load(std::memory_order_relaxed); }

  Targets& all;
  runtime::Channel& channel;
  const int rank;
  const Bounds bounds;
  const Route route;
  TargetEpoch epoch;
  // These are for a window in a GPU's memory.
  std::atomic<bool> has_sent_accumulates{false};
  std::byte flush_sink{};

 private:
  friend class Epochs;   // For `open_hook_`.
  friend class Targets;  // For its two lists.
  netmod::Status wait_for_drain();
  void confirm_by(Target& twin);
  template <class Issue>
  std::optional<std::uint64_t> await_word(Issue issue);

  Ordering ordering_;
  // Written under the guard, for waiters that read them without it.
  std::atomic<std::uint32_t> drains_{0};
  std::atomic<netmod::Status> drained_status_{netmod::Status::ok};
  bool in_busy_ = false, in_unflushed_ = false;  // Whether the hook of that name is in use.
  Hook<Target> busy_hook_, unflushed_hook_, open_hook_;
  std::atomic<Target*> twin_{nullptr};
};

// The targets of one window, and what they share.
class Targets {
 public:
  // `memory` must outlive it.
  Targets(Ref<comm::Comm> comm, const Memory& memory, const Mechanism& mechanism);
  Targets(const Targets&) = delete;
  Targets& operator=(const Targets&) = delete;

  Target& operator[](int rank) {
    Target* known = find(rank);
    return known != nullptr ? *known : add(rank);
  }
  // Null if the rank has not been used yet.
  Target* find(int rank) const { return table_[static_cast<unsigned>(rank)]; }
  Target& self() { return (*this)[comm->rank]; }
  Locality locality(int rank) const;
  // Null for a rank on another node.
  const Control* control_of(int rank) const;

  // The targets whose operations have failed, or may be incomplete in that scope.
  std::vector<Target*> busy(CompletionScope scope);
  // Starts to flush them now. The task, which is for the communicator's channel, ends when all have drained.
  // It then throws if one has failed.
  runtime::Task flush(const std::vector<Target*>& targets);
  // For the end of an epoch on one target, or on all. It needs the guard of `channel`.
  void forget_lost_replies(const Target* only = nullptr);

  // Call it where the program may go on to read what other ranks have put into this rank's memory.
  void expose_rdma_writes() const {
    if (registered_gpu_ != nullptr) [[unlikely]]
      registered_gpu_->flush_rdma_writes();
  }
  // For the window's end, after which its ranks may free their memory.
  void unmap_devices();

  template <class Done>
  void wait_until(Done done) {
    runtime::wait_until(*comm->channel, done);
  }
  // Why the context id of `comm` is cancelled, or Status::ok.
  netmod::Status cancellation() const;
  // Throws if that rank's failure has settled. Its mapped memory would not show that.
  void check_alive(int rank) const {
    if (comm->fault.load(std::memory_order_relaxed) != netmod::Status::ok) [[unlikely]]
      check(status_of_rank(rank));
  }
  netmod::Status status_of_rank(int rank) const;
  // For a wait that depends on another process's lock. It gives up, and returns false, once the
  // context id of `comm` is cancelled. That happens only between calls of `done`, which may therefore await.
  template <class Done>
  [[nodiscard]] bool wait_unless_cancelled(Done done) {
    bool finished = false;
    std::optional<std::chrono::steady_clock::time_point> deadline;
    wait_until([&] { return (finished = done()) || gives_up(deadline); });
    return finished;
  }

  const Ref<comm::Comm> comm;  // The window's own.
  const std::span<const Bounds> bounds;
  const std::span<const int> local_ranks;  // Those of this node, in rising order.
  const Mechanism mechanism;
  const Control* const controls;    // One for each of `local_ranks`.
  const bool all_direct;            // Whether every target's route is direct.
  runtime::Channel& channel;        // The service channel if any rank needs handlers, else that of `comm`.
  std::atomic<bool> ordered{true};  // Whether accumulates keep their order.
  std::atomic<const memory::MemoryKind*> mapped_by{nullptr};  // The last GPU to map a target's memory.
  SentLayouts sent_layouts;

 private:
  friend class Target;
  Target& add(int rank);
  Targets& twins();
  bool gives_up(std::optional<std::chrono::steady_clock::time_point>& deadline) const;
  // Null unless the rank's memory is a block of MPI_Alloc_mem that this process can map.
  const std::byte* map_block_of(int rank);
  [[gnu::always_inline]] void mark_busy(Target& target) {
    channel.assert_guarded();
    if (target.in_busy_) return;
    target.in_busy_ = true;
    busy_.push_back(target);
  }

  // Guards the two vectors, `twins_`, and changes of `table_`. It is taken before the channel's lock.
  SpinLock adding_;
  SparseTable<Target> table_;
  std::vector<std::unique_ptr<Target>> owned_;
  std::vector<std::shared_ptr<const SharedMemory>> blocks_;
  // Under the channel's guard. Every post puts its target in `busy_`. A target that is found complete at the
  // origin but still needs a flush moves to `unflushed_`, so that later local flushes need not visit it.
  List<Target, &Target::busy_hook_> busy_;
  List<Target, &Target::unflushed_hook_> unflushed_;
  std::optional<runtime::ServiceUser> service_user_;
  const memory::MemoryKind* registered_gpu_;  // Set if an adapter may write this rank's memory on a GPU.
  const Memory& memory_;
  std::unique_ptr<Targets> twins_;
};

// Under an exclusive lock no other origin's atomics can interfere, so integers may take the vector kernels.
inline bool Target::by_lock() const { return all.mechanism.by_lock || epoch.lock() == LockType::exclusive; }

[[gnu::always_inline]] inline bool Target::record_post(netmod::Post result) {
  if (!settles(result)) return false;
  all.mark_busy(*this);
  return true;
}

template <class Attempt>
void Target::post(Attempt attempt) {
  const auto posted = [&] {
    const Guard guard = channel.guard();
    return record_post(attempt());
  };
  if (!posted()) [[unlikely]]
    all.wait_until(posted);
}

template <class Issue>
netmod::Status Target::await_status(Issue issue) {
  struct Answer : Completion {
    Target& target;
    std::atomic<bool> done{false};
  };
  const auto finish_answer = [](Completion& completion) {
    auto& self = static_cast<Answer&>(completion);
    self.status = self.target.status_of(self);
    self.target.completion().finish(self.status != netmod::Status::reply_lost ? self.status
                                                                              : netmod::Status::ok);
    self.done.store(true, std::memory_order_release);
  };
  // It starts at 1, so that it cannot finish between two posts.
  Answer answer{{.pending = 1, .on_zero = finish_answer}, *this};
  {
    const Guard guard = channel.guard();
    ++pending;
  }
  issue(answer);
  {
    const Guard guard = channel.guard();
    answer.finish();
  }
  all.wait_until([&] { return answer.done.load(std::memory_order_acquire); });
  return answer.status;
}

}  // namespace vb::rma
