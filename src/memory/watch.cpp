#include "memory/watch.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>

#include "base/thread.hpp"
#include "memory/hooks.hpp"
#include "memory/userfaultfd.hpp"

namespace vb::memory {
namespace {

// Later mappings do not merge with a watched VMA, and a process may have 65,530 VMAs by default. So once the
// process has a quarter of that, no new one is watched.
constexpr std::size_t most_areas = 16384;
constexpr unsigned areas_between_counts = 1024;

// A thread that unmaps a registration of this size waits until it is deregistered, so that its next
// allocation finds the memory free. glibc unmaps such blocks with no lock held. Where it does hold one, the
// wait times out.
constexpr std::size_t large_registration = 32 << 20;
constexpr std::chrono::milliseconds longest_deregistration{250};

constinit std::atomic<MemoryWatch*> started{nullptr};

bool start_detached(const char* name, void* (*run)(void*), void* argument) {
  // A signal handler of the application's could free memory, and so wait for the very thread it runs on.
  const SignalsBlocked for_the_new_thread;
  pthread_t thread;
  if (pthread_create(&thread, nullptr, run, argument) != 0) return false;
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return true;
}

bool is_writable(const Vma& vma) { return (vma.protection & PROT_WRITE) != 0; }

MemoryWatch::State state_in(const Descriptor& events, Pages pages) {
  // The kernel checks for unread events, then that one watched area holds the range, and only then finds that
  // this request (of Linux 5.13) makes no sense for anonymous memory.
  uffdio_continue request{.range = {pages.start, pages.size()}};
  switch (ioctl(events.get(), UFFDIO_CONTINUE, &request) == 0 ? 0 : errno) {
    case EINVAL:
      return MemoryWatch::State::watched;
    case EAGAIN:
      return MemoryWatch::State::unsettled;
    default:
      return MemoryWatch::State::unwatched;
  }
}

// Empty if the system has no userfaultfd that will do.
Descriptor open_events() {
  Descriptor events(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP |
                             UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  // A kernel that lacks the request of `state_in` would call all memory watched.
  if (ioctl(events.get(), UFFDIO_API, &api) != 0 ||
      state_in(events, Pages::around(&most_areas, 1)) != MemoryWatch::State::unwatched)
    return {};
  return events;
}

}  // namespace

bool MemoryWatch::system_has_events() { return static_cast<bool>(open_events()); }

MemoryWatch* MemoryWatch::get() {
  static MemoryWatch* const watch = started = start();
  return watch;
}

MemoryWatch* MemoryWatch::running() { return started; }

MemoryWatch* MemoryWatch::start() {
  auto* const watch = new MemoryWatch(open_events());
  const auto read = [](void* self) -> void* { static_cast<MemoryWatch*>(self)->read_events(); };
  const auto deregister = [](void* self) -> void* { static_cast<MemoryWatch*>(self)->deregister_retired(); };
  if ((watch->has_events() && !start_detached("verbena-unmap", read, watch)) ||
      !start_detached("verbena-dereg", deregister, watch))
    return nullptr;
  std::unique_lock guard(watch->mutex);
  watch->await_deregistration(guard);
  return watch;
}

std::vector<Pages> MemoryWatch::watch(Pages pages) {
  if (refusals.skips(pages)) return {};
  MemoryMap map;
  std::vector<Pages> areas;
  std::optional<Vma> below;
  for (std::uintptr_t at = pages.start; at < pages.end; at = areas.back().end) {
    const std::optional<Vma> vma = map.at(at);
    if (!vma || !vma->private_anonymous || !is_writable(*vma)) {
      refusals.add(vma ? vma->pages : pages);
      return {};
    }
    if (areas.empty()) below = map.at(vma->pages.start - 1);
    areas.push_back(vma->pages);
  }
  const std::optional<Vma> above = map.at(areas.back().end);

  install_memory_hooks();
  if (!has_events()) install_mapping_hooks();
  // Whole areas are watched, since watching a part would split one.
  for (const Pages area : areas) {
    if (has_events() && !add(area, map)) return {};
  }
  refusals.remove(pages);
  if (!has_events()) return areas;
  // A buffer that grows by mprotect stays one VMA only if the neighbouring VMA is watched too. Unlike `add`,
  // this does not call `state_of`, which would give an untouched VMA an anon_vma and so also prevent the
  // merge.
  for (const std::optional<Vma>& neighbour : {below, above}) {
    if (!neighbour || !neighbour->private_anonymous || is_writable(*neighbour)) continue;
    report(neighbour->pages);
    register_range(neighbour->pages);
  }
  return areas;
}

std::vector<Pages> MemoryWatch::follow_by_hooks(Pages pages) {
  follows_by_hooks_ = true;
  install_memory_hooks();
  install_mapping_hooks();
  return {pages};
}

bool MemoryWatch::add(Pages area, MemoryMap& map) {
  const State state = state_of(area);
  if (state == State::unsettled) return false;
  if (state == State::unwatched) {
    if (++new_areas_ % areas_between_counts == 0) too_many_areas_ = map.count() > most_areas;
    report(area);  // Once it is watched, nothing would show that an older registration here is stale.
  }
  // Registering fails if the area is watched by another userfaultfd.
  if ((state == State::watched || !too_many_areas_) && register_range(area)) return true;
  refusals.add(area);
  return false;
}

bool MemoryWatch::register_range(Pages pages) const {
  // Nothing is ever write-protected, so this mode brings the events and no faults.
  uffdio_register request{.range = {pages.start, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

MemoryWatch::State MemoryWatch::state_of(Pages pages) const { return state_in(events_, pages); }

// Needs `mutex` and `lookups`.
template <class Forget>
bool MemoryWatch::retire(Forget forget) {
  bool any = false;
  for (Listener* each = listeners.front(); each != nullptr; each = List<Listener>::next(*each))
    any |= forget(*each);
  if (any && !std::exchange(deregistering_, true)) deregistering_changed_.notify_all();
  return any;
}

void MemoryWatch::report(Pages gone) {
  if (getpid() != owner_) return;
  const std::lock_guard guard(mutex);
  const std::lock_guard no_lookups(lookups);
  retire([&](Listener& listener) { return listener.forget(gone); });
}

void MemoryWatch::give_up(Pages pages) {
  // Some kernels let any userfaultfd unregister another's range, but none lets it register one.
  if (getpid() != owner_ || !register_range(pages)) return;
  uffdio_range range{pages.start, pages.size()};
  ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
  report(pages);
}

bool MemoryWatch::evict() {
  if (release_retired()) return true;
  {
    std::unique_lock guard(mutex);
    await_deregistration(guard);
    const std::lock_guard no_lookups(lookups);
    Listener* owner = nullptr;
    std::uint64_t oldest = UINT64_MAX;
    for (Listener* each = listeners.front(); each != nullptr; each = List<Listener>::next(*each)) {
      if (const std::uint64_t last_use = each->oldest_idle(); last_use < oldest) {
        owner = each;
        oldest = last_use;
      }
    }
    if (owner == nullptr) return false;
    owner->forget_idle(oldest);
  }
  release_retired();
  return true;
}

// Needs `mutex`.
std::shared_ptr<const void> MemoryWatch::take_retired() const {
  std::shared_ptr<const void> retired;
  for (Listener* each = listeners.front(); each != nullptr && !retired; each = List<Listener>::next(*each))
    retired = each->take_retired();
  return retired;
}

bool MemoryWatch::release_retired() {
  for (bool any = false;; any = true) {
    std::shared_ptr<const void> retired;  // Declared first, so that it is deregistered after the unlock.
    const std::lock_guard guard(mutex);
    retired = take_retired();
    if (!retired) return any;
  }
}

void MemoryWatch::await_deregistration(std::unique_lock<std::mutex>& guard) {
  deregistering_changed_.wait(guard, [this] { return !deregistering_; });
}

void MemoryWatch::read_events() {
  const auto forget = [this](std::uint64_t start, std::uint64_t end) {
    retire([&](Listener& listener) { return listener.forget({start, end}); });
  };
  for (;;) {
    pollfd readable{events_.get(), POLLIN, 0};
    poll(&readable, 1, -1);
    // Reading the event lets the unmapping thread continue. So before that, the locks are taken and the large
    // registrations that it has unmapped are released.
    std::unique_lock guard(mutex);
    std::unique_lock no_lookups(lookups);
    if (retire([](Listener& listener) { return listener.forget_unmapped(large_registration); })) {
      no_lookups.unlock();
      deregistering_changed_.wait_for(guard, longest_deregistration, [this] { return !deregistering_; });
      no_lookups.lock();
    }
    uffd_msg event{};
    if (read(events_.get(), &event, sizeof event) != sizeof event) continue;
    if (event.event == UFFD_EVENT_REMAP) {
      forget(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len);
      forget(event.arg.remap.to,
             event.arg.remap.to + event.arg.remap.len);  // The watch moves with the pages.
    } else {
      forget(event.arg.remove.start, event.arg.remove.end);
    }
  }
}

void MemoryWatch::deregister_retired() {
  // glibc maps an arena at a thread's first call. Later, that could take the very addresses which the
  // application has just unmapped and means to map again.
  void* volatile first = std::malloc(1);
  std::free(first);
  for (;;) {
    std::shared_ptr<const void> retired;  // Declared first, so that it is deregistered after the unlock.
    std::unique_lock guard(mutex);
    retired = take_retired();
    if (retired) continue;
    deregistering_ = false;
    deregistering_changed_.notify_all();
    deregistering_changed_.wait(guard, [this] { return deregistering_; });
  }
}

}  // namespace vb::memory
