// An allocator may be the caller of any hook, so none of them allocates.
#include "memory/hooks.hpp"

#include <dlfcn.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdarg>

#include "base/error.hpp"
#include "memory/got.hpp"
#include "memory/watch.hpp"
#include "memory/window_pages.hpp"

namespace vb::memory {
namespace {

constexpr int guard_install = 102;  // MADV_GUARD_INSTALL, of Linux 6.13.

void* (*next_mremap)(void*, std::size_t, std::size_t, int, ...);
int (*next_ioctl)(int, unsigned long, ...);
void* (*next_shmat)(int, const void*, int);
int (*next_madvise)(void*, std::size_t, int);
long (*next_syscall)(long, ...);
void* (*next_mmap)(void*, std::size_t, int, int, int, off_t);
int (*next_munmap)(void*, std::size_t);
void* (*next_realloc)(void*, std::size_t);

void report(Pages gone) {
  if (MemoryWatch* watch = MemoryWatch::running()) watch->report(gone);
}

void report_unless_watched(Pages gone) {
  MemoryWatch* const watch = MemoryWatch::running();
  if (watch != nullptr && watch->needs_reports() && gone.size() != 0) watch->report(gone);
}

// Makes a call that replaces `pages`. They are reported before it, since another thread may reuse their
// address at once, and after it, since another thread may register the whole block that they are part of
// meanwhile.
template <class Call>
auto replacing(Pages pages, Call call) {
  report_unless_watched(pages);
  const auto result = call();
  report_unless_watched(pages);
  return result;
}

Pages replaced_by_mmap(const void* address, std::size_t length, long flags) {
  return (flags & MAP_FIXED) != 0 ? Pages::around(address, length) : Pages{};
}

void* hooked_mmap(void* address, std::size_t length, int protection, int flags, int file, off_t offset) {
  return replacing(replaced_by_mmap(address, length, flags),
                   [&] { return next_mmap(address, length, protection, flags, file, offset); });
}

int hooked_munmap(void* address, std::size_t length) {
  return replacing(Pages::around(address, length), [&] { return next_munmap(address, length); });
}

// The C library moves a large block by an mremap that no hook sees. The block then keeps its offset in a
// page.
void* hooked_realloc(void* block, std::size_t size) {
  const auto old = reinterpret_cast<std::uintptr_t>(block);
  void* const result = next_realloc(block, size);
  const auto now = reinterpret_cast<std::uintptr_t>(result);
  if (old != 0 && now != 0 && now != old && (now - old) % getpagesize() == 0)
    report_unless_watched(Pages::around(result, size));
  return result;
}

// If `pages` spans several VMAs that the kernel could have merged but for the watch, returns the start of the
// last.
std::optional<std::uintptr_t> last_of_several(Pages pages) {
  MemoryMap map;
  const std::optional<Vma> first = map.at(pages.start);
  if (!first || first->pages.end >= pages.end) return std::nullopt;
  for (auto vma = first; vma && vma->private_anonymous && vma->protection == first->protection;
       vma = map.at(vma->pages.end)) {
    if (vma->pages.end >= pages.end) return vma->pages.start;
  }
  return std::nullopt;
}

// Does an mremap one VMA at a time. The last goes first: it is the one that grows, so a failure comes before
// anything has moved.
void* remap_areas(Pages kept, std::uintptr_t last_start, std::size_t new_size, int flags, void* target) {
  const Pages last{last_start, kept.end};
  const std::size_t last_offset = last.start - kept.start, last_size = new_size - last_offset;
  if ((flags & (MREMAP_FIXED | dont_unmap)) == 0) {
    if (next_mremap(last.address(), last.size(), last_size, 0) != MAP_FAILED) return kept.address();
    if ((flags & MREMAP_MAYMOVE) == 0) return MAP_FAILED;
  }
  const bool reserves = (flags & MREMAP_FIXED) == 0;
  if (reserves) target = mmap(nullptr, new_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (target == MAP_FAILED) return MAP_FAILED;
  const auto move = [&](Pages part, std::size_t size) {
    return next_mremap(part.address(), part.size(), size, flags | MREMAP_FIXED,
                       static_cast<std::byte*>(target) + (part.start - kept.start)) != MAP_FAILED;
  };
  if (!move(last, last_size)) {
    if (reserves) munmap(target, new_size);
    return MAP_FAILED;
  }
  for (Pages part{kept.start, kept.start}; part.end < last.start;) {
    const std::optional<Vma> vma = MemoryMap().at(part.end);
    part = {part.end, vma ? std::min(vma->pages.end, last.start) : last.start};
    if (!move(part, part.size())) {
      abort_job(
          "the program's mremap failed halfway: {}; raise vm.max_map_count, or set "
          "VERBENA_REGISTRATION_CACHE=off",
          errno_text(errno));
    }
  }
  return target;
}

void* hooked_mremap(void* address, std::size_t old_size, std::size_t new_size, int flags, ...) {
  void* target = nullptr;
  if ((flags & (MREMAP_FIXED | dont_unmap)) != 0) {
    va_list rest;
    va_start(rest, flags);
    target = va_arg(rest, void*);
    va_end(rest);
  }
  const auto as_asked = [&] { return next_mremap(address, old_size, new_size, flags, target); };
  if (const MemoryWatch* watch = MemoryWatch::running(); watch == nullptr || !watch->has_events()) {
    void* const result = replacing(Pages::around(address, old_size), as_asked);
    if (result != MAP_FAILED) report_unless_watched(Pages::around(result, new_size));
    return result;
  }
  // With MREMAP_FIXED the kernel may unmap or move some of the memory before it fails, so the call is not
  // tried unchanged first.
  const bool fixed = (flags & MREMAP_FIXED) != 0;
  if (!fixed) {
    if (void* result = as_asked(); result != MAP_FAILED || errno != EFAULT) return result;
  }
  const Pages old = Pages::around(address, old_size),
              kept = Pages::around(address, std::min(old_size, new_size));
  const bool invalid = old.address() != address || (fixed && Pages::around(target, new_size).overlaps(old)) ||
                       ((flags & dont_unmap) != 0 && old_size != new_size);
  const auto last_start = invalid ? std::nullopt : last_of_several(kept);
  if (!last_start) return as_asked();
  void* const result = remap_areas(kept, *last_start, new_size, flags, target);
  if (const Pages cut{kept.end, old.end}; result != MAP_FAILED && cut.size() != 0)
    munmap(cut.address(), cut.size());
  return result;
}

int hooked_ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const int result = next_ioctl(descriptor, request, argument);
  if (result == 0 || static_cast<unsigned>(request) != UFFDIO_REGISTER || errno != EBUSY) return result;
  MemoryWatch* const watch = MemoryWatch::running();
  if (watch == nullptr || descriptor == watch->descriptor()) return result;
  const uffdio_range range = static_cast<uffdio_register*>(argument)->range;
  watch->give_up({range.start, range.start + range.len});
  return next_ioctl(descriptor, request, argument);
}

void* hooked_shmat(int segment, const void* address, int flags) {
  // The segment's size would take another call to learn, and this one is rare.
  if ((flags & SHM_REMAP) != 0) report({Pages::around(address, 0).start, UINTPTR_MAX});
  return next_shmat(segment, address, flags);
}

int hooked_madvise(void* address, std::size_t length, int advice) {
  if (advice == guard_install) report(Pages::around(address, length));
  return replacing(advice_drops_pages(advice) ? Pages::around(address, length) : Pages{},
                   [&] { return advise_around_windows(address, length, advice, next_madvise); });
}

// Like the C library's, it takes six arguments however many were passed.
long hooked_syscall(long number, long a, long b, long c, long d, long e, long f) {
  const auto pointer = [](long value) { return std::bit_cast<void*>(value); };
  const auto as_asked = [&] { return next_syscall(number, a, b, c, d, e, f); };
  switch (number) {
    case SYS_mmap:
      return replacing(replaced_by_mmap(pointer(a), b, d), as_asked);
    case SYS_munmap:
      return replacing(Pages::around(pointer(a), b), as_asked);
    case SYS_mremap:
      return std::bit_cast<long>(hooked_mremap(pointer(a), b, c, static_cast<int>(d), pointer(e)));
    case SYS_ioctl:
      return hooked_ioctl(static_cast<int>(a), b, pointer(c));
    case SYS_shmat:
      return std::bit_cast<long>(hooked_shmat(static_cast<int>(a), pointer(b), static_cast<int>(c)));
    case SYS_madvise:
      return hooked_madvise(pointer(a), b, static_cast<int>(c));
    default:
      return as_asked();
  }
}

template <class Function, class Hook>
Redirection redirection(const char* name, Function*& next, Hook* hook) {
  void* const original = dlsym(RTLD_DEFAULT, name);
  next = reinterpret_cast<Function*>(original);
  return {name, original, reinterpret_cast<void*>(hook)};
}

}  // namespace

void install_memory_hooks() {
  static const std::array all{
      redirection("mremap", next_mremap, hooked_mremap), redirection("ioctl", next_ioctl, hooked_ioctl),
      redirection("shmat", next_shmat, hooked_shmat), redirection("madvise", next_madvise, hooked_madvise),
      redirection("syscall", next_syscall, hooked_syscall)};
  static constinit std::atomic<std::uint64_t> loads_covered{0};
  redirect_imports(all, loads_covered);
}

void install_mapping_hooks() {
  // With 64-bit offsets, mmap64 is another name for mmap.
  static const std::array all{redirection("mmap", next_mmap, hooked_mmap),
                              redirection("mmap64", next_mmap, hooked_mmap),
                              redirection("munmap", next_munmap, hooked_munmap),
                              redirection("realloc", next_realloc, hooked_realloc)};
  static constinit std::atomic<std::uint64_t> loads_covered{0};
  redirect_imports(all, loads_covered);
}

}  // namespace vb::memory
