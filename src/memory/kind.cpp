#include "memory/kind.hpp"

#include <limits>

namespace vb::memory {
namespace {

// Entries are only ever added, at the head, so readers need no lock.
struct RegisteredKind {
  const MemoryKind* kind;
  const RegisteredKind* next;
};
constinit std::atomic<const RegisteredKind*> newest{nullptr};

}  // namespace

void register_kind(const MemoryKind& kind) {
  only_host_above = std::numeric_limits<std::intptr_t>::max();
  auto* added = new RegisteredKind{&kind, newest.load()};
  while (!newest.compare_exchange_weak(added->next, added)) {
  }
}

const MemoryKind* kind_of(const void* address) {
  for (const auto* entry = newest.load(std::memory_order_acquire); entry != nullptr; entry = entry->next) {
    if (entry->kind->owns(address)) return entry->kind;
  }
  return nullptr;
}

}  // namespace vb::memory
