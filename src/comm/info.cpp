#include "comm/info.hpp"

#include <algorithm>
#include <mutex>

namespace vb::comm {
namespace {

auto position(auto& entries, std::string_view key) {
  return std::find_if(entries.begin(), entries.end(),
                      [key](const auto& entry) { return entry.first == key; });
}

}  // namespace

// Info calls are thread-safe at any thread level, and even before MPI_Init, so the lock is always taken.

Info::Entries Info::entries() const {
  const std::lock_guard guard(lock_);
  return entries_;
}

std::size_t Info::size() const {
  const std::lock_guard guard(lock_);
  return entries_.size();
}

std::optional<std::string> Info::key(std::size_t index) const {
  const std::lock_guard guard(lock_);
  return index < entries_.size() ? std::optional(entries_[index].first) : std::nullopt;
}

std::optional<std::string> Info::get(std::string_view key) const {
  const std::lock_guard guard(lock_);
  const auto found = position(entries_, key);
  return found != entries_.end() ? std::optional(found->second) : std::nullopt;
}

void Info::set(std::string_view key, std::string_view value) {
  const std::lock_guard guard(lock_);
  const auto found = position(entries_, key);
  if (found != entries_.end()) {
    found->second = value;
  } else {
    entries_.emplace_back(key, value);
  }
}

bool Info::erase(std::string_view key) {
  const std::lock_guard guard(lock_);
  return std::erase_if(entries_, [key](const auto& entry) { return entry.first == key; }) > 0;
}

}  // namespace vb::comm
