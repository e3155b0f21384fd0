#include "memory/registration_cache.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/setting.hpp"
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
Counter cache_hits{Category::verbs, "verbs_registration_cache_hits",
                   "Buffers that were found registered already."};

constexpr std::size_t most_entries = 4096;

}  // namespace

struct RegistrationCache::Registration : MemoryRegion {
  std::shared_ptr<const MemoryRegion> owner;
  std::vector<Pages> areas;  // The VMAs that held a cached range when it was registered.
};

RegistrationCache::~RegistrationCache() {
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
           use_cache.get() ? "the system refuses userfaultfd" : "VERBENA_REGISTRATION_CACHE is off");
    return make(bytes, access);
  }

  const Pages pages = Pages::around(address, length);
  if (Shared region = look_up(*watch, pages, access, layout)) {
    cache_hits.add();
    return region;
  }

  std::vector<Pages> areas;
  if (pages.size() <= cache_size.size()) areas = watch->watch(pages);
  if (areas.empty()) {
    VB_LOG(memory, "{} bytes at {:#x} are not cached, because {}", length, start,
           pages.size() > cache_size.size()
               ? "they exceed VERBENA_REGISTRATION_CACHE_SIZE"
               : "they cannot be watched, as only writable, private, anonymous memory can");
    return make(bytes, access);
  }
  std::unique_lock guard(watch->mutex);
  const std::uint64_t events_before = events_;
  guard.unlock();
  // Pinned for writing even as a source: a page still shared copy-on-write would be replaced, with no event,
  // by the application's next store.
  const auto made = make(pages, access, true);
  if (!made) return nullptr;
  const auto region = std::make_shared<const Registration>(Registration{*made, made, std::move(areas)});
  // The range may span gaps between a datatype's blocks, which another thread is free to unmap meanwhile.
  // Events that are not read yet will find the entry.
  guard.lock();
  if (events_ == events_before) insert(pages, access, layout, region);
  guard.unlock();
  release_retired();
  return region;
}

// An entry is valid if the kernel says that its pages are still watched, and if it is still in the table
// after that, when all earlier unmap events have been handled.
RegistrationCache::Shared RegistrationCache::look_up(MemoryWatch& watch, Pages pages, Access access,
                                                     std::uint64_t layout) {
  Shared region;
  if (const std::lock_guard guard(watch.mutex); const Entry* entry = find(pages, access, layout))
    region = entry->region;
  if (!region) return nullptr;
  const auto first =
      std::ranges::partition_point(region->areas, [&](Pages area) { return area.end <= pages.start; });
  for (auto area = first; area != region->areas.end() && area->overlaps(pages); ++area) {
    const Pages part{std::max(area->start, pages.start), std::min(area->end, pages.end)};
    const MemoryWatch::State state = watch.state_of(part);
    if (state == MemoryWatch::State::unwatched) watch.report(part);
    if (state != MemoryWatch::State::watched) return nullptr;
  }
  const std::lock_guard guard(watch.mutex);
  Entry* entry = find(pages, access, layout);
  if (entry == nullptr || entry->region != region) return nullptr;
  entry->last_use = ++clock_;
  return region;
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
  MemoryWatch* watch = watch_;
  if (watch == nullptr) return false;
  {
    std::unique_lock guard(watch->mutex);
    watch->await_deregistration(guard);
    if (retired_.empty() && !retire_oldest()) return false;
  }
  VB_LOG(memory, "the registration cache lets an idle region go, for want of locked memory");
  release_retired();
  return true;
}

void RegistrationCache::release_retired() {
  for (;;) {
    std::shared_ptr<const void> last;  // Declared first, so that it is deregistered after the unlock.
    const std::lock_guard guard(watch_.load()->mutex);
    last = take_retired();
    if (!last) return;
  }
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

void RegistrationCache::insert(Pages pages, Access access, std::uint64_t layout, const Shared& region) {
  if (find(pages, access, layout) != nullptr) return;  // Another thread was faster.
  // Entries that merely overlap stay: merging them would register a buffer sent in pieces over and over.
  const auto covered = [&](const Entry& entry) { return layout == 0 && pages.contains(entry.pages); };
  retire_if(destinations_, covered);
  if (access == Access::source) retire_if(sources_, covered);
  // Half of the capacity is left for entries that are retired and not yet released.
  while (bytes_ + pages.size() > cache_size.size() || entries() >= most_entries / 2) {
    if (!retire_oldest()) return;
  }
  if (entries() + retired_.size() == most_entries) return;
  bytes_ += pages.size();
  VB_ASSERT(bytes_ <= cache_size.size());
  if (layout != 0) return gapped_.push_back({pages, region, ++clock_, layout, access});
  Table& table = access == Access::source ? sources_ : destinations_;
  table.insert(std::ranges::partition_point(table, [&](const Entry& e) { return e.pages.end < pages.end; }),
               {pages, region, ++clock_});
}

bool RegistrationCache::retire_oldest() {
  std::uint64_t oldest = UINT64_MAX;
  for (const Table* table : {&sources_, &destinations_, &gapped_}) {
    for (const Entry& entry : *table) {
      if (entry.region.use_count() == 1) oldest = std::min(oldest, entry.last_use);
    }
  }
  return retire_if([&](const Entry& entry) { return entry.last_use == oldest; });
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
