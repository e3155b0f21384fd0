#include "memory/registration_cache.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/counter.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
#include "memory/page_faults.hpp"
#include "memory/shared_blocks.hpp"
#include "memory/window_pages.hpp"

namespace vb::memory {
namespace {

FlagSetting use_cache{Category::verbs, "registration_cache", true,
                      "Keep message buffers registered between transfers."};
IntegerSetting cache_size{Category::verbs,
                          "registration_cache_size",
                          std::int64_t{8} << 30,
                          {0, std::int64_t{1} << 50},
                          "Most bytes that stay registered between transfers."};
FlagSetting old_kernel_warning{Category::verbs, "old_kernel_warning", true,
                               "Say once in a job what is slower because the system lacks userfaultfd."};
Counter cache_hits{Category::verbs, "verbs_registration_cache_hits",
                   "Buffers that were found registered already."};

constexpr std::size_t most_entries = 4096;

constinit std::atomic<unsigned> caches{0};

}  // namespace

struct RegistrationCache::Registration : MemoryRegion {
  bool is_allocation() const { return memory && memory->kind == LongLived::Kind::allocation && memory->live; }

  std::shared_ptr<const MemoryRegion> owner;
  Pages pages;
  std::uint64_t layout;
  std::vector<Pages> areas;           // The VMAs that held a cached range when it was registered.
  std::shared_ptr<LongLived> memory;  // Never null if the watch has no events.
  // Without events, the page faults at the last moment when all its pages were known to be in place.
  mutable std::atomic<std::uint64_t> faults;
};

RegistrationCache::RegistrationCache(Registrar& registrar) : registrar_(registrar) { ++caches; }

RegistrationCache::~RegistrationCache() {
  --caches;
  if (MemoryWatch* watch = watch_) {
    const std::lock_guard guard(watch->mutex);
    watch->listeners.remove(*this);
  }
}

// Not call_once: an exception that passes through the C library's frame there aborts the process.
MemoryWatch* RegistrationCache::watch() {
  if (started_.load(std::memory_order_acquire)) return watch_;
  const std::lock_guard starting(starting_);
  if (MemoryWatch* watch = !started_ && use_cache.get() ? MemoryWatch::get() : nullptr) {
    sources_.reserve(most_entries);
    destinations_.reserve(most_entries);
    gapped_.reserve(most_entries);
    retired_.reserve(most_entries);
    const std::lock_guard guard(watch->mutex);
    watch->listeners.push_back(*this);
    watch_ = watch;
  }
  started_.store(true, std::memory_order_release);
  return watch_;
}

std::shared_ptr<const MemoryRegion> RegistrationCache::register_memory(const void* address,
                                                                       std::size_t length, Access access,
                                                                       std::uint64_t layout) {
  if (length == 0) return nullptr;
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const Pages bytes{start, start + length};
  if (access == Access::window) return keep_pages(make(bytes, access), address, length);
  MemoryWatch* watch = this->watch();
  if (watch == nullptr) {
    VB_LOG(memory, "{} bytes at {:#x} are not cached, because {}", length, start,
           use_cache.get() ? "no thread can be started" : "VERBENA_REGISTRATION_CACHE is off");
    return make(bytes, access);
  }

  const Pages pages = Pages::around(address, length);
  Shared region = look_up(*watch, pages, access, layout);
  if (region) {
    cache_hits.add();
  } else {
    region = add(*watch, bytes, access, layout);
  }
  if (!region || watch->has_events() || !region->memory || region->is_allocation() ||
      region->pages.size() != pages.size() || region->layout != layout)
    return region;
  // The program leaves a buffer's pages alone while it is in use. So if this transfer uses all the pages, the
  // faults up to its end cannot have replaced any.
  return {region.get(), [region](const MemoryRegion* /*keys*/) { region->faults = page_faults(); }};
}

std::string RegistrationCache::shortfall() {
  if (!use_cache.get() || MemoryWatch::system_has_events()) return {};
  return "long messages between nodes are slower, because their buffers are copied or registered each time, "
         "except from MPI_Alloc_mem or in persistent requests; use Linux 5.13 or later, and allow "
         "userfaultfd "
         "in a container's seccomp profile";
}

void RegistrationCache::warn_of_shortfall() {
  if (const std::string text = old_kernel_warning.get() ? shortfall() : ""; !text.empty())
    warn("{}; {}=off hides this", text, old_kernel_warning.variable());
}

bool RegistrationCache::would_not_keep(const void* address, std::size_t length) {
  if (caches == 0) return false;
  MemoryWatch* const watch = use_cache.get() ? MemoryWatch::get() : nullptr;
  const Pages pages = Pages::around(address, length);
  if (watch == nullptr || pages.size() > cache_size.size() || watch->refusals.skips(pages)) return true;
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  return !watch->has_events() && !LongLived::find({start, start + length}, 0, true);
}

// Registers the bytes, and makes an entry for them if it can.
RegistrationCache::Shared RegistrationCache::add(MemoryWatch& watch, Pages bytes, Access access,
                                                 std::uint64_t layout) {
  std::shared_ptr<LongLived> memory = registrar_.affects_fork() ? nullptr : LongLived::find(bytes, layout);
  const Access asked = access;
  const auto uncached = [&] {
    const auto made = make(bytes, asked);
    return made ? Shared(new Registration{*made, made}) : nullptr;
  };
  Pages pages = Pages::around(bytes.address(), bytes.size());
  // A block of MPI_Alloc_mem is registered whole, for both directions, unless it would crowd out all else.
  // With userfaultfd that is not safe: its event for madvise comes before the pages drop, so another thread's
  // call on another part of the block could be missed.
  if (!watch.has_events() && memory && memory->kind == LongLived::Kind::allocation &&
      memory->bytes.size() <= std::min(registrar_.limit(), cache_size.size()) / 4) {
    pages = Pages::around(memory->bytes.address(), memory->bytes.size());
    access = Access::source;
    layout = 0;
  }
  const bool fits = pages.size() <= cache_size.size(), followed = watch.has_events() || memory;
  const bool is_shared = memory && memory->kind == LongLived::Kind::allocation &&
                         find_shared_block({static_cast<const std::byte*>(bytes.address()), bytes.size()});
  std::vector<Pages> areas;
  if (fits && followed) areas = is_shared ? watch.follow_by_hooks(pages) : watch.watch(pages);
  if (areas.empty()) {
    VB_LOG(memory, "{} bytes at {:#x} are not cached, because {}", bytes.size(), bytes.start,
           !fits       ? "they exceed VERBENA_REGISTRATION_CACHE_SIZE"
           : !followed ? "the system refuses userfaultfd, and they are neither from MPI_Alloc_mem nor of a "
                         "persistent request"
                       : "they cannot be watched, as only writable, private, anonymous memory can");
    return uncached();
  }
  if (memory) memory->cached = true;
  std::unique_lock guard(watch.mutex);
  const std::uint64_t events_before = events_;
  guard.unlock();
  // Pinned for writing even as a source: a page still shared copy-on-write would be replaced, with no event,
  // by the application's next store.
  const auto made = make(pages, access, true);
  if (!made) return pages.size() > Pages::around(bytes.address(), bytes.size()).size() ? uncached() : nullptr;
  Shared region(new Registration{*made, made, pages, layout, std::move(areas), memory,
                                 watch.has_events() ? 0 : page_faults()});
  // The range may span gaps between a datatype's blocks, which another thread is free to unmap meanwhile.
  // Events that are not read yet will find the entry.
  guard.lock();
  if (const std::lock_guard no_lookups(watch.lookups); events_ == events_before && (!memory || memory->live))
    insert({pages, region, watch.clock += 2, layout, access});
  guard.unlock();
  watch.release_retired();
  return region;
}

// Finds an entry's region, and records the use as later than every entry's making.
RegistrationCache::Shared RegistrationCache::touch(MemoryWatch& watch, Pages pages, Access access,
                                                   std::uint64_t layout) {
  const std::lock_guard guard(watch.lookups.for_reading());
  Entry* entry = find(pages, access, layout);
  if (entry == nullptr) return nullptr;
  const std::atomic_ref last_use(entry->last_use);
  if (last_use.load(std::memory_order_relaxed) <= watch.clock)
    last_use.store(watch.clock + 1, std::memory_order_relaxed);
  return entry->region;
}

RegistrationCache::Shared RegistrationCache::look_up(MemoryWatch& watch, Pages pages, Access access,
                                                     std::uint64_t layout) {
  Shared region = touch(watch, pages, access, layout);
  // No other thread can have unmapped a live block of the library's, and a call that drops its pages has been
  // reported by the time that it returns. So the kernel need not be asked.
  if (!region || region->is_allocation()) return region;
  if (!watch.has_events()) {
    if (region->memory->live && unchanged_since(pages, region->faults)) return region;
    {
      const std::lock_guard guard(watch.mutex);
      const std::lock_guard no_lookups(watch.lookups);
      retire_if([&](const Entry& entry) { return entry.region == region; });
    }
    watch.release_retired();
    return nullptr;
  }
  // The event for munmap comes after the range is free, so this thread may have mapped the address again
  // before the watch hears of it, and only the kernel knows that an event is on its way. The entry is valid
  // if the kernel says that its pages are still watched, and if it is still in the table after that.
  const auto first =
      std::ranges::partition_point(region->areas, [&](Pages area) { return area.end <= pages.start; });
  for (auto area = first; area != region->areas.end() && area->overlaps(pages); ++area) {
    const Pages part{std::max(area->start, pages.start), std::min(area->end, pages.end)};
    const MemoryWatch::State state = watch.state_of(part);
    if (state == MemoryWatch::State::unwatched) watch.report(part);
    if (state != MemoryWatch::State::watched) return nullptr;
  }
  return touch(watch, pages, access, layout) == region ? region : nullptr;
}

std::shared_ptr<const MemoryRegion> RegistrationCache::make(Pages range, Access access, bool writable) {
  for (bool last_try = false;;) {
    Registrar::Result result = registrar_.try_register(range, access, writable);
    if (!result.over_limit) return std::move(result.region);
    if (range.size() > registrar_.limit() || last_try) break;
    last_try = !evict();  // Even then, the watch's thread may have made room since the attempt.
  }
  registrar_.report_over_limit(range.size());
  return nullptr;
}

bool RegistrationCache::evict() {
  MemoryWatch* watch = MemoryWatch::running();
  if (watch == nullptr || !watch->evict()) return false;
  VB_LOG(memory, "the registration cache lets an idle region go, for want of locked memory");
  return true;
}

std::shared_ptr<const void> RegistrationCache::take_retired() {
  if (retired_.empty()) return nullptr;
  Shared last = std::move(retired_.back());
  retired_.pop_back();
  return last;
}

RegistrationCache::Entry* RegistrationCache::find(Pages pages, Access access, std::uint64_t layout) {
  const auto within = [&](Table& table) -> Entry* {
    const auto first =
        std::ranges::partition_point(table, [&](const Entry& e) { return e.pages.end < pages.end; });
    return first != table.end() && first->pages.contains(pages) ? &*first : nullptr;
  };
  Entry* entry = within(sources_);
  if (entry == nullptr && access == Access::destination) entry = within(destinations_);
  if (entry != nullptr || layout == 0) return entry;
  const auto alike = std::ranges::find_if(gapped_, [&](const Entry& e) {
    return e.layout == layout && e.pages.contains(pages) &&
           (e.access == access || e.access == Access::source);
  });
  return alike != gapped_.end() ? &*alike : nullptr;
}

void RegistrationCache::insert(const Entry& added) {
  const Pages pages = added.pages;
  const Access access = added.access;
  const std::uint64_t layout = added.layout;
  if (find(pages, access, layout) != nullptr) return;  // Another thread was faster.
  // Entries that merely overlap stay: merging them would register a buffer sent in pieces over and over.
  const auto covered = [&](const Entry& entry) { return layout == 0 && pages.contains(entry.pages); };
  retire_if(destinations_, covered);
  if (access == Access::source) retire_if(sources_, covered);
  // Half of the capacity is left for entries that are retired and not yet released.
  while (bytes_ + pages.size() > cache_size.size() || entries() >= most_entries / 2) {
    if (!forget_idle(oldest_idle())) return;
  }
  if (entries() + retired_.size() == most_entries) return;
  bytes_ += pages.size();
  VB_ASSERT(bytes_ <= cache_size.size());
  if (layout != 0) return gapped_.push_back(added);
  Table& table = access == Access::source ? sources_ : destinations_;
  table.insert(std::ranges::partition_point(table, [&](const Entry& e) { return e.pages.end < pages.end; }),
               added);
}

std::uint64_t RegistrationCache::oldest_idle() const {
  std::uint64_t oldest = UINT64_MAX;
  for (const Table* table : {&sources_, &destinations_, &gapped_}) {
    for (const Entry& entry : *table) {
      if (entry.region.use_count() == 1) oldest = std::min(oldest, entry.last_use);
    }
  }
  return oldest;
}

bool RegistrationCache::forget_idle(std::uint64_t last_use) {
  bool found = false;
  return retire_if([&](const Entry& entry) {
    return entry.last_use == last_use && entry.region.use_count() == 1 && !std::exchange(found, true);
  });
}

template <class Predicate>
bool RegistrationCache::retire_if(Table& table, Predicate should_retire) {
  for (Entry& entry : table) {
    if (!should_retire(entry)) continue;
    bytes_ -= entry.pages.size();
    retired_.push_back(std::move(entry.region));
  }
  return std::erase_if(table, [](const Entry& entry) { return !entry.region; }) != 0;
}

template <class Predicate>
bool RegistrationCache::retire_if(Predicate should_retire) {
  bool any = false;
  for (Table* table : {&sources_, &destinations_, &gapped_}) any |= retire_if(*table, should_retire);
  return any;
}

bool RegistrationCache::forget(Pages gone) {
  ++events_;
  return retire_if([&](const Entry& entry) { return entry.pages.overlaps(gone); });
}

bool RegistrationCache::forget_unmapped(std::size_t least_size) {
  // This msync does nothing but fail at a hole.
  return retire_if([&](const Entry& entry) {
    return entry.pages.size() >= least_size &&
           msync(entry.pages.address(), entry.pages.size(), MS_ASYNC) != 0;
  });
}

}  // namespace vb::memory
