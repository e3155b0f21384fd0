#include "memory/long_lived.hpp"

#include <algorithm>
#include <map>

#include "memory/watch.hpp"

namespace vb::memory {
namespace {

using Kind = LongLived::Kind;
using ByStart = std::multimap<std::uintptr_t, std::shared_ptr<LongLived>>;

struct Declared {
  ShardedMutex mutex;
  ByStart allocations, requests;  // Only requests can overlap.
  std::size_t longest_request = 0;
  ByStart& of(Kind kind) { return kind == Kind::allocation ? allocations : requests; }
};
Declared& declared = *new Declared;

void withdraw(ByStart::iterator entry) {
  const std::shared_ptr<LongLived> memory = entry->second;
  {
    const std::lock_guard guard(declared.mutex);
    declared.of(memory->kind).erase(entry);
  }
  memory->live = false;
  // Without events, nothing would tell the caches when this memory is freed.
  if (MemoryWatch* watch = MemoryWatch::running(); memory->cached && watch->needs_reports())
    watch->report(Pages::around(memory->bytes.address(), memory->bytes.size()));
}

}  // namespace

LongLived::Declaration LongLived::declare(Kind kind, const void* address, std::size_t length,
                                          std::uint64_t layout) {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const std::shared_ptr<LongLived> memory(new LongLived{kind, {start, start + length}, layout});
  std::unique_lock guard(declared.mutex);
  const auto entry = declared.of(kind).emplace(start, memory);
  if (kind == Kind::request) declared.longest_request = std::max(declared.longest_request, length);
  guard.unlock();
  // What was refused at this address may be another mapping.
  if (MemoryWatch* watch = MemoryWatch::running()) watch->refusals.remove(Pages::around(address, length));
  return {memory.get(), [entry](const void* /*memory*/) { withdraw(entry); }};
}

std::shared_ptr<LongLived> LongLived::find(Pages bytes, std::uint64_t layout, bool any_layout) {
  const std::lock_guard guard(declared.mutex.for_reading());
  if (auto block = declared.allocations.upper_bound(bytes.start);
      block != declared.allocations.begin() && (--block)->second->bytes.contains(bytes))
    return block->second;
  for (auto each = declared.requests.upper_bound(bytes.start);
       each != declared.requests.begin() && (--each)->first + declared.longest_request >= bytes.end;) {
    if (each->second->bytes.contains(bytes) && (any_layout || each->second->layout == layout))
      return each->second;
  }
  return nullptr;
}

}  // namespace vb::memory
