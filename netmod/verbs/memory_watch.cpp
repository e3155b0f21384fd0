#include "netmod/verbs/memory_watch.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>
#include <string>

namespace vb::netmod::verbs {
namespace {

// The whole mappings that hold `pages`, if those are writable, private and anonymous. Shared and file pages
// can be replaced with no event.
std::optional<Pages> anonymous_mappings(Pages pages) {
  std::ifstream maps("/proc/self/maps");
  Pages found{pages.start, pages.start};
  for (std::string line; found.end < pages.end && std::getline(maps, line);) {
    char* rest = nullptr;
    const Pages mapping{std::strtoul(line.c_str(), &rest, 16), std::strtoul(rest + 1, &rest, 16)};
    if (mapping.end <= found.end) continue;
    std::string rights, offset, device, inode;
    std::istringstream(rest) >> rights >> offset >> device >> inode;
    if (mapping.start > found.end || !rights.starts_with("rw") || !rights.ends_with('p') || inode != "0")
      break;
    found = {std::min(found.start, mapping.start), mapping.end};
  }
  return found.end >= pages.end ? std::optional(found) : std::nullopt;
}

}  // namespace

MemoryWatch* MemoryWatch::get() {
  static MemoryWatch* const watch = start();
  return watch;
}

MemoryWatch* MemoryWatch::start() {
  Descriptor events(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP |
                             UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  if (!events || ioctl(events.get(), UFFDIO_API, &api) != 0) return nullptr;
  std::unique_ptr<MemoryWatch> watch(new MemoryWatch(std::move(events)));

  // A signal handler of the application's could free memory, and so wait for the very thread it runs on.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(
      &thread, nullptr, [](void* self) -> void* { static_cast<MemoryWatch*>(self)->read_events(); },
      watch.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) return nullptr;
  pthread_setname_np(thread, "verbena-unmap");
  pthread_detach(thread);
  return watch.release();
}

bool MemoryWatch::watch(Pages pages) const {
  // Watching part of a mapping would split it, and then the application's mremap of the whole would fail.
  const auto whole = anonymous_mappings(pages);
  if (!whole) return false;
  // Nothing is ever write-protected, so this mode brings the events and no faults.
  uffdio_register request{.range = {whole->start, whole->size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

bool MemoryWatch::settled() const {
  // An address can be mapped again before its event is read. Until then the kernel answers this with EAGAIN,
  // before it looks at the empty range.
  uffdio_writeprotect nothing{};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EINVAL;
}

void MemoryWatch::read_events() {
  for (;;) {
    pollfd readable{events_.get(), POLLIN, 0};
    poll(&readable, 1, -1);
    // Reading lets the unmapping thread go on, so the lock comes first.
    const std::lock_guard guard(mutex);
    for (uffd_msg event{}; read(events_.get(), &event, sizeof event) == sizeof event;) {
      const Pages gone = event.event == UFFD_EVENT_REMAP
                             ? Pages{event.arg.remap.from, event.arg.remap.from + event.arg.remap.len}
                             : Pages{event.arg.remove.start, event.arg.remove.end};
      for (Listener* each = listeners.front(); each != nullptr; each = List<Listener>::next(*each))
        each->forget(gone);
    }
  }
}

}  // namespace vb::netmod::verbs
