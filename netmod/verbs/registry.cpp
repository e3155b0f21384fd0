#include "netmod/verbs/registry.hpp"

#include <algorithm>

#include "base/counter.hpp"
#include "base/setting.hpp"

namespace vb::netmod::verbs {
namespace {

FlagSetting use_cache{"registration_cache", true, "Keep message buffers registered between transfers."};
IntegerSetting cache_size{"registration_cache_size",
                          std::int64_t{8} << 30,
                          {0, std::int64_t{1} << 50},
                          "Most bytes that stay registered between transfers."};
Counter registrations{"verbs_registrations", "Buffers and windows registered with the adapter."};
Counter cache_hits{"verbs_registration_cache_hits", "Buffers that were found registered already."};

constexpr std::size_t most_entries = 4096;

struct Registration : Region {
  Registration(std::shared_ptr<const Device> device, Owned<ibv_mr> made)
      : Region{made->lkey, made->rkey}, device(std::move(device)), mr(std::move(made)) {}
  std::shared_ptr<const Device> device;
  Owned<ibv_mr> mr;
};

}  // namespace

Registry::~Registry() {
  if (MemoryWatch* watch = watch_) {
    const std::lock_guard guard(watch->mutex);
    watch->listeners.remove(*this);
  }
}

MemoryWatch* Registry::watch() {
  std::call_once(started_, [this] {
    MemoryWatch* watch = use_cache.get() ? MemoryWatch::get() : nullptr;
    if (watch == nullptr) return;
    sources_.reserve(most_entries);
    destinations_.reserve(most_entries);
    gapped_.reserve(most_entries);
    retired_.reserve(most_entries);
    const std::lock_guard guard(watch->mutex);
    watch->listeners.push_back(*this);
    watch_ = watch;
  });
  return watch_;
}

std::shared_ptr<const Region> Registry::pin(const void* address, std::size_t length, Access access,
                                            std::uint64_t layout) {
  if (length == 0) return nullptr;
  const Pages bytes{address_of(address), address_of(address) + length};
  if (access == Access::window) {
    return make(bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (device_->limits.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0));
  }
  const unsigned rights = access == Access::source ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE;
  MemoryWatch* watch = this->watch();
  if (watch == nullptr || !watch->settled()) return make(bytes, rights);

  static const std::size_t page = sysconf(_SC_PAGESIZE);
  const Pages pages{bytes.start / page * page, round_up(bytes.end, page)};
  Shared region;
  bool untidy = false;
  std::uint64_t events_before = 0;
  {
    const std::lock_guard guard(watch->mutex);
    if (Entry* entry = find(pages, access, layout)) {
      entry->last_use = ++clock_;
      region = entry->region;
    }
    untidy = !retired_.empty();
    events_before = events_;
  }
  if (untidy) release_retired();
  if (region) {
    cache_hits.add();
    return region;
  }

  if (pages.size() > cache_size.size() || !watch->watch(pages)) return make(bytes, rights);
  // Pinned for writing even as a source: a page still shared copy-on-write would be replaced, with no event,
  // by the application's next store.
  region = make(pages, rights | IBV_ACCESS_LOCAL_WRITE);
  if (region) {
    // The range may span gaps between a datatype's blocks, which another thread is free to unmap meanwhile.
    // Events that are not read yet will find the entry.
    const std::lock_guard guard(watch->mutex);
    if (events_ == events_before) insert(pages, access, layout, region);
  }
  release_retired();
  return region;
}

Registry::Shared Registry::make(Pages range, unsigned rights) {
  for (;;) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Owned<ibv_mr> mr(
        ibv_reg_mr(device_->pd.get(), reinterpret_cast<void*>(range.start), range.size(), rights));
    if (mr) {
      registrations.add();
      return std::make_shared<Registration>(device_, std::move(mr));
    }
    if (!is_memlock_error(errno)) return nullptr;
    if (range.size() > memlock_limit() || !evict()) break;
  }
  if (!warned_.test_and_set()) {
    warn("{} cannot register {} bytes, so such data is copied, which is slower; {}", device_->name,
         range.size(), memlock_remedy());
  }
  return nullptr;
}

bool Registry::evict() {
  MemoryWatch* watch = watch_;
  if (watch == nullptr) return false;
  {
    const std::lock_guard guard(watch->mutex);
    if (retired_.empty() && !retire_oldest()) return false;
  }
  release_retired();
  return true;
}

void Registry::release_retired() {
  for (;;) {
    Shared last;  // Outlives the guard.
    const std::lock_guard guard(watch_.load()->mutex);
    if (retired_.empty()) return;
    last = std::move(retired_.back());
    retired_.pop_back();
  }
}

Registry::Entry* Registry::find(Pages pages, Access access, std::uint64_t layout) {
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

void Registry::insert(Pages pages, Access access, std::uint64_t layout, const Shared& region) {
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
  if (layout != 0) return gapped_.push_back({pages, region, ++clock_, layout, access});
  Table& table = access == Access::source ? sources_ : destinations_;
  table.insert(std::ranges::partition_point(table, [&](const Entry& e) { return e.pages.end < pages.end; }),
               {pages, region, ++clock_});
}

bool Registry::retire_oldest() {
  std::uint64_t oldest = UINT64_MAX;
  for (const Table* table : {&sources_, &destinations_, &gapped_}) {
    for (const Entry& entry : *table) {
      if (entry.region.use_count() == 1) oldest = std::min(oldest, entry.last_use);
    }
  }
  for (Table* table : {&sources_, &destinations_, &gapped_}) {
    retire_if(*table, [&](const Entry& entry) { return entry.last_use == oldest; });
  }
  return oldest != UINT64_MAX;
}

template <class Predicate>
void Registry::retire_if(Table& table, Predicate doomed) {
  for (Entry& entry : table) {
    if (!doomed(entry)) continue;
    bytes_ -= entry.pages.size();
    retired_.push_back(std::move(entry.region));
  }
  std::erase_if(table, [](const Entry& entry) { return !entry.region; });
}

void Registry::forget(Pages gone) {
  ++events_;
  for (Table* table : {&sources_, &destinations_, &gapped_}) {
    retire_if(*table, [&](const Entry& entry) { return entry.pages.overlaps(gone); });
  }
}

}  // namespace vb::netmod::verbs
