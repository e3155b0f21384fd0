// Uses userfaultfd to tell the registration caches when memory is unmapped, moved or discarded, and
// deregisters that memory. Where the system refuses userfaultfd, only the hooks report such calls. An area is
// one virtual memory area (VMA) of the kernel.
//
// A thread that unmaps watched memory sleeps until the watch's reading thread has read the event, and it may
// hold malloc's locks meanwhile. So the holder of `mutex` never allocates or frees memory, and deregistering,
// which does, is left to a second thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "memory/map.hpp"
#include "memory/refusals.hpp"

namespace vb::memory {

class MemoryWatch {
 public:
  // It is called with `mutex` held, and except in `take_retired` with all of `lookups` too.
  class Listener {
   public:
    // These three retire registrations, and say whether there were any.
    virtual bool forget(Pages gone) = 0;
    virtual bool forget_unmapped(std::size_t least_size) = 0;
    virtual bool forget_idle(std::uint64_t last_use) = 0;  // At most one.
    // The earliest last use, by `clock`, of a registration that no transfer holds; UINT64_MAX if there is
    // none.
    virtual std::uint64_t oldest_idle() const = 0;
    // One retired registration, or null.
    virtual std::shared_ptr<const void> take_retired() = 0;
    Hook<Listener> hook;

   protected:
    ~Listener() = default;
  };

  // The process's one watch, started by the first call; null if its threads cannot start. It is never
  // stopped: a forked child's copy of the descriptor would keep the events coming with nobody to read them.
  static MemoryWatch* get();
  static MemoryWatch* running();    // Null until `get` has started it.
  static bool system_has_events();  // What `has_events` would say. It starts no thread.
  int descriptor() const { return events_.get(); }
  bool has_events() const { return static_cast<bool>(events_); }

  // The areas that hold `pages`, which are watched from now on. None unless all of it is writable, private,
  // anonymous memory: shared and file pages can be replaced with no event.
  std::vector<Pages> watch(Pages pages);
  // For the library's own shared memory, which nobody replaces from outside, and which older kernels cannot
  // watch. From now on the hooks report the pages that leave, as they do without events.
  std::vector<Pages> follow_by_hooks(Pages pages);
  bool needs_reports() const { return !has_events() || follows_by_hooks_; }
  Refusals refusals;  // What `watch` refuses without looking again.

  enum class State {
    watched,    // Whoever takes a lock next finds the listeners told of everything unmapped so far.
    unwatched,  // It was replaced with no event, or is no longer one area.
    unsettled,  // An event is on its way. Its address can be in use again already.
  };
  // The pages must lie in one area of private, anonymous memory. It takes one system call, whatever their
  // number.
  State state_of(Pages pages) const;

  // Tells the listeners of pages that go away without a userfaultfd event.
  void report(Pages gone);
  // Leaves these pages to another userfaultfd.
  void give_up(Pages pages);
  // Deregisters the idle registration that was used longest ago, of whichever listener, because all adapters
  // count against one memlock limit. False if there is none.
  bool evict();
  // Deregisters on this thread what the listeners have retired. False if there was nothing.
  bool release_retired();

  // A lookup needs only its shard of `lookups`. A change of a listener's entries needs `mutex`, and then all
  // of `lookups`, whose holders must not allocate or free either.
  std::mutex mutex;
  ShardedMutex lookups;
  List<Listener> listeners;
  std::uint64_t clock = 0;  // It advances with each new entry, so that a lookup only reads it.

 private:
  explicit MemoryWatch(Descriptor events) : events_(std::move(events)) {}
  static MemoryWatch* start();
  bool add(Pages area, MemoryMap& map);
  // Waits until the second thread has deregistered all that it was given.
  void await_deregistration(std::unique_lock<std::mutex>& guard);
  std::shared_ptr<const void> take_retired() const;
  bool register_range(Pages pages) const;
  template <class Forget>
  bool retire(Forget forget);
  [[noreturn]] void read_events();
  [[noreturn]] void deregister_retired();

  Descriptor events_;
  const pid_t owner_ = getpid();  // A child of fork has a copy of this object, but no watched memory.
  std::atomic<unsigned> new_areas_{0};
  std::atomic<bool> too_many_areas_{false}, follows_by_hooks_{false};
  bool deregistering_ = true;  // Under `mutex`.
  std::condition_variable deregistering_changed_;
};

}  // namespace vb::memory
