// An origin's view of the ranks of a window: how each is reached, and what is in flight to it.
#pragma once

#include <memory>
#include <vector>

#include "comm/comm.hpp"
#include "pt2pt/request.hpp"
#include "rma/path.hpp"

namespace vb::rma {

// What every rank tells all others at creation.
struct Bounds {
  netmod::Remote memory, control;
  Count size, unit;
  std::uint32_t slot;  // Of its Control in its node's shared segment.
  bool usable;         // False if it could not map that segment, or has no memory for it.
  bool registered, has_atomics;
};

// What all ranks conclude from that.
struct Mechanism {
  bool shared_memory = false;  // Window memory lies in the node's segment.
  bool rdma = false;           // Puts and gets between nodes are the NIC's.
  bool nic_atomics = false;    // So are all accumulates and locks, from every origin.
  bool by_lock = false;        // Integers are accumulated like any other element.
};

// Where an operation is to be complete: at the origin, or at the target too.
enum class CompletionScope { local, remote };

class Targets;

// Made on first use. As a Completion it counts all that is unfinished, under the guard of `channel`.
struct Target : Completion, Bounds {
  Target(Targets& all, int rank);

  // Calls `attempt` with the guard held until it answers something other than retry.
  template <class Attempt>
  void post(Attempt attempt);
  // Whether a post was taken, which makes the target busy. Needs the guard.
  bool note(netmod::Post result);
  // Calls `issue(completion)`, and waits for just what that counts.
  template <class Issue>
  void await(Issue issue);
  // The value of `drains` that will have passed once all that is now unfinished is done, if anything is.
  std::optional<std::uint32_t> awaited_drain();
  bool drained_since(std::uint32_t drain) const { return drains.load(std::memory_order_acquire) != drain; }
  // Until everything issued so far is complete here.
  void wait() {
    if (!direct) wait_slowly();
  }
  void wait_slowly();
  // `wait` then says that it is also complete at the target.
  void start_flush() {
    accumulates->flush(*this);
    if (transfers != accumulates) transfers->flush(*this);
  }

  // These wait for the word's earlier value.
  std::uint64_t fetch_add(Word word, std::uint64_t add);
  std::uint64_t compare_swap(Word word, std::uint64_t expected, std::uint64_t desired);

  // Whether this CPU accumulates integers under the lock in the target's Control.
  bool by_lock() const;
  netmod::Remote word_at(Word word) const {
    return {control.address + static_cast<std::uint64_t>(word) * sizeof(std::uint64_t), control.key};
  }
  std::byte* mapped(const void* address) const { return Buffer::offset(address, shift); }
  Control& mapped_control() const { return *reinterpret_cast<Control*>(mapped(memory_at(control.address))); }

  std::atomic_ref<std::uint64_t> mapped_word(Word word) const {
    return std::atomic_ref(mapped_control().words[static_cast<std::size_t>(word)]);
  }

  Targets& all;
  runtime::Channel& channel;
  const Path *transfers, *accumulates, *words;
  Count shift = 0;      // From the target's addresses to this process's, for what both have mapped.
  bool direct = false;  // All three paths are mapped, so nothing is ever in flight.
  const int rank;

  // The epoch's state; see Epochs.
  enum class Access : std::uint8_t { closed, opening, open };
  enum class LockType : std::uint8_t { none, shared, exclusive };
  Access access() const { return access_.load(std::memory_order_acquire); }
  void set_access(Access access) {
    open_units_.store(access == Access::open ? units_ : 0, std::memory_order_release);
    open_nic_words_.store(access == Access::open ? nic_words_ : 0, std::memory_order_release);
    access_.store(access, std::memory_order_release);
  }
  // The displacements that lie in the window; none unless the target is open.
  std::uint64_t open_units() const { return open_units_.load(std::memory_order_acquire); }
  // Of those, the ones at which a whole 64-bit atomic may go straight to `rdma`.
  std::uint64_t open_nic_words() const { return open_nic_words_.load(std::memory_order_acquire); }
  LockType hold = LockType::none;
  Hook<Target> open_hook;

  netmod::Rdma* rdma = nullptr;
  std::size_t max_copy = 0;        // Bytes in one of its buffers.
  std::size_t unguarded_copy = 0;  // The same, or 0 if the guard is needed even without threads.
  runtime::VirtualConnection* vc = nullptr;

  // Under the guard.
  bool written = false;     // By the NIC, with no read or atomic after it.
  bool unanswered = false;  // The last message asked for no reply.
  enum class Atomics : std::uint8_t { none, blind_sums, any } atomics = Atomics::none;  // In flight.
  bool reading = false;                  // A get or an atomic may be in flight.
  bool busy = false, unflushed = false;  // Whether it is on those lists of `all`.
  Hook<Target> busy_hook, unflushed_hook;
  std::atomic<std::uint32_t> drains{0};  // Counts the times that nothing was left unfinished.

  std::unique_ptr<AttachedExtents> attached;  // Of a dynamic window, under the lock of `all`.

 private:
  std::uint64_t units_with_room(Count bytes) const { return size >= bytes ? (size - bytes) / unit + 1 : 0; }
  std::uint64_t units_ = units_with_room(1), nic_words_ = 0;
  std::atomic<std::uint64_t> open_units_{0}, open_nic_words_{0};
  std::atomic<Access> access_{Access::closed};
};

class Targets {
 public:
  Targets(Ref<comm::Comm> comm, std::vector<Bounds> bounds, Mechanism mechanism, std::byte* segment);
  Targets(const Targets&) = delete;
  Targets& operator=(const Targets&) = delete;

  Target& operator[](int rank) {
    Target* known = find(rank);
    return known != nullptr ? *known : add(rank);
  }
  Target* find(int rank) const { return table_[rank].load(std::memory_order_acquire); }
  Target& self() { return (*this)[comm->rank]; }
  bool on_node(int rank) const;

  // Those with operations that may be incomplete here, or with CompletionScope::remote at the target.
  std::vector<Target*> busy(CompletionScope reach);
  // Starts to flush them now. The task, for the communicator's channel, ends when that is done.
  runtime::Task flush(const std::vector<Target*>& targets);
  void mark_busy(Target& target) {
    if (target.busy) return;
    target.busy = true;
    busy_.push_back(target);
  }
  template <class Done>
  void wait_until(Done done) {
    runtime::wait_until(*comm->channel, done);
  }

  const Ref<comm::Comm> comm;  // The window's own.
  const std::vector<Bounds> bounds;
  const Mechanism mechanism;
  std::byte* const segment;
  const bool all_direct;
  runtime::Channel& channel;        // The service channel, if any rank needs handlers.
  std::atomic<bool> ordered{true};  // Whether accumulates keep their order.
  SpinLock lock;

 private:
  struct Free {
    void operator()(void* table) const { std::free(table); }
  };
  Target& add(int rank);

  std::unique_ptr<std::atomic<Target*>[], Free> table_;  // Pages that no target reaches take no memory.
  std::vector<std::unique_ptr<Target>> made_;
  List<Target, &Target::busy_hook> busy_;
  // Complete here but perhaps not at the target. They are kept apart so that local flushes need not visit
  // them.
  List<Target, &Target::unflushed_hook> unflushed_;
  std::optional<runtime::ServiceUser> service_user_;
};

// Under an exclusive lock no other origin's atomics can interfere, so integers may take the vector kernels.
inline bool Target::by_lock() const { return all.mechanism.by_lock || hold == LockType::exclusive; }

[[gnu::always_inline]] inline bool Target::note(netmod::Post result) {
  if (!settles(result)) return false;
  all.mark_busy(*this);
  return true;
}

template <class Attempt>
void Target::post(Attempt attempt) {
  const auto posted = [&] {
    const Guard guard = channel.guard();
    return note(attempt());
  };
  if (!posted()) [[unlikely]]
    all.wait_until(posted);
}

template <class Issue>
void Target::await(Issue issue) {
  struct Answer : Completion {
    Target& target;
    std::atomic<bool> done{false};
  } answer{{.pending = 1,
            .on_zero =
                [](Completion& completion) {
                  auto& self = static_cast<Answer&>(completion);
                  self.target.finish();
                  self.done.store(true, std::memory_order_release);
                }},
           *this};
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
}

// Operations that need something kept, or done, until they finish. Those posted against `state()`
// while the Part exists count as one in `whole`.
class SubCompletion {
 public:
  struct State : Completion {
    Completion* whole;
    std::vector<std::shared_ptr<const netmod::MemoryRegion>> regions;
    std::vector<std::byte> staged;  // Unpacked into `destination` at the end.
    Buffer destination;
    Ref<const dtype::Datatype> type;
    pt2pt::Request* request = nullptr;
  };
  SubCompletion(Target& target, Completion& whole);
  SubCompletion(const SubCompletion&) = delete;
  SubCompletion& operator=(const SubCompletion&) = delete;
  ~SubCompletion();
  State& state() { return *state_; }

 private:
  runtime::Channel& channel_;
  State* state_;
};

// Calls `fetch(bytes, completion)` to fill `to`, through a staging buffer if it is not contiguous.
template <class Fetch>
void fetch_into(Target& target, const Buffer& to, Completion& completion, Fetch fetch) {
  if (to.contiguous()) return fetch(to.base, completion);
  SubCompletion part(target, completion);
  SubCompletion::State& state = part.state();
  state.staged.resize(to.size);
  state.destination = to;
  state.type = to.type;
  fetch(state.staged.data(), state);
}

}  // namespace vb::rma
