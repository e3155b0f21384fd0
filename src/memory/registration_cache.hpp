// Registers the application's memory, and caches registrations for as long as the memory watch can tell
// that their pages are still in place.
#pragma once

#include <atomic>
#include <vector>

#include "memory/long_lived.hpp"
#include "memory/region.hpp"
#include "memory/watch.hpp"

namespace vb::memory {

// The netmod's side of the cache, which does the actual registration. Any thread may call it.
class Registrar {
 public:
  struct Result {
    std::shared_ptr<const MemoryRegion> region;  // Null if the adapter refused.
    bool over_limit = false;                     // It refused for want of locked memory.
  };
  // With `writable`, the pages are pinned for writing whatever the access.
  virtual Result try_register(Pages range, Access access, bool writable) = 0;
  // The most bytes that can be registered at all.
  virtual std::size_t limit() const = 0;
  // Whether a child of fork lacks the registered pages. Nothing may then stay registered once it can be
  // freed.
  virtual bool affects_fork() const { return false; }
  // Called when a range cannot be registered for lack of locked memory, even after evicting all idle entries.
  virtual void report_over_limit(std::size_t size) = 0;

 protected:
  ~Registrar() = default;
};

class RegistrationCache final : MemoryWatch::Listener {
 public:
  explicit RegistrationCache(Registrar& registrar);
  ~RegistrationCache();

  // Any thread may call these three.
  std::shared_ptr<const MemoryRegion> register_memory(const void* address, std::size_t length, Access access,
                                                      std::uint64_t layout = 0);
  // Gives some locked memory back, from any cache of the process; false if none has any that is idle.
  static bool evict();
  // Whether the process has a cache, and that is known not to keep these bytes. They then cost a registration
  // for each transfer.
  static bool would_not_keep(const void* address, std::size_t length);
  // What is slower because the system cannot report unmapped memory, with the remedy; empty if it can.
  static std::string shortfall();
  static void warn_of_shortfall();

 private:
  struct Registration;
  using Shared = std::shared_ptr<const Registration>;
  struct Entry {
    Pages pages;
    Shared region;
    std::uint64_t last_use;  // By the watch's clock. Lookups store it atomically.
    std::uint64_t layout = 0;
    Access access = Access::source;
  };
  // No entry of a table contains another, so it is sorted by start and by end at once.
  using Table = std::vector<Entry>;

  std::shared_ptr<const MemoryRegion> make(Pages range, Access access, bool writable = false);
  Shared look_up(MemoryWatch& watch, Pages pages, Access access, std::uint64_t layout);
  Shared add(MemoryWatch& watch, Pages bytes, Access access, std::uint64_t layout);
  Shared touch(MemoryWatch& watch, Pages pages, Access access, std::uint64_t layout);
  MemoryWatch* watch();
  Entry* find(Pages pages, Access access, std::uint64_t layout);  // Needs a shard of the watch's `lookups`.
  // These need both of the watch's locks. They stay within the vectors' capacity, and destroy no region.
  void insert(const Entry& added);
  std::size_t entries() const { return sources_.size() + destinations_.size() + gapped_.size(); }
  template <class Predicate>
  bool retire_if(Table& table, Predicate doomed);
  template <class Predicate>
  bool retire_if(Predicate doomed);
  bool forget(Pages gone) override;
  bool forget_unmapped(std::size_t least_size) override;
  bool forget_idle(std::uint64_t last_use) override;
  std::uint64_t oldest_idle() const override;
  std::shared_ptr<const void> take_retired() override;

  Registrar& registrar_;
  std::mutex starting_;
  std::atomic<bool> started_{false};  // Once set, `watch_` no longer changes.
  std::atomic<MemoryWatch*> watch_{nullptr};
  // Only sources allow remote reads. A source can also serve as a destination.
  Table sources_, destinations_;
  // Unsorted entries that span the gaps of a noncontiguous datatype. Another thread may have been unmapping a
  // gap's pages during the registration, so such a region is reused only for the same layout.
  Table gapped_;
  std::vector<Shared> retired_;  // Out of the tables, to be released outside the mutex.
  std::size_t bytes_ = 0;     // The sum of the pages of the three tables, which is at most the cache's size.
  std::uint64_t events_ = 0;  // Counts the times that pages were reported gone.
};

}  // namespace vb::memory
