// Tells the registration caches when pages leave an address, by userfaultfd.
//
// A thread that unmaps watched memory sleeps until the watch's thread has read the event, and it may hold
// malloc's locks meanwhile. So the holder of `mutex` never allocates or frees memory.
#pragma once

#include <cstdint>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/list.hpp"

namespace vb::netmod::verbs {

struct Pages {
  std::uintptr_t start, end;
  std::size_t size() const { return end - start; }
  bool contains(Pages other) const { return start <= other.start && other.end <= end; }
  bool overlaps(Pages other) const { return start < other.end && other.start < end; }
};

class MemoryWatch {
 public:
  class Listener {
   public:
    virtual void forget(Pages gone) = 0;  // With `mutex` held.
    Hook<Listener> hook;

   protected:
    ~Listener() = default;
  };

  // The process's one watch, started by the first call; null if the system refuses. It is never stopped:
  // a forked child's copy of the descriptor would keep the events coming with nobody to read them.
  static MemoryWatch* get();

  // False unless all of `pages` is writable, private, anonymous memory, and is watched from now on.
  bool watch(Pages pages) const;
  // Whether whoever takes `mutex` next finds the listeners told of everything unmapped so far.
  bool settled() const;

  std::mutex mutex;
  List<Listener> listeners;

 private:
  explicit MemoryWatch(Descriptor events) : events_(std::move(events)) {}
  static MemoryWatch* start();
  [[noreturn]] void read_events();

  Descriptor events_;
};

}  // namespace vb::netmod::verbs
