#include "comm/info.hpp"

#include <algorithm>
#include <mutex>

namespace vb::comm {

Info::Info(const Entries& entries, Handle predefined) : Object(object_kind, predefined) {
  for (const auto& [key, value] : entries) set(key, value);
}

// Info calls are thread-safe at any thread level, and even before MPI_Init, so the lock is always taken.

Info::Entries Info::entries() const {
  const std::lock_guard guard(lock_);
  Entries all;
  for (const auto& entry : order_) all.emplace_back(entry->first, entry->second.text);
  return all;
}

std::size_t Info::size() const {
  const std::lock_guard guard(lock_);
  return order_.size();
}

std::optional<std::string> Info::key(std::size_t index) const {
  const std::lock_guard guard(lock_);
  return index < order_.size() ? std::optional(order_[index]->first) : std::nullopt;
}

std::optional<std::string> Info::get(std::string_view key) const {
  const std::lock_guard guard(lock_);
  const auto found = values_.find(key);
  return found != values_.end() ? std::optional(found->second.text) : std::nullopt;
}

void Info::set(std::string_view key, std::string_view value) {
  const std::lock_guard guard(lock_);
  const auto [entry, added] = values_.try_emplace(std::string(key), Value{{}, keys_added_++});
  if (added) order_.push_back(entry);
  entry->second.text = value;
}

bool Info::erase(std::string_view key) {
  const std::lock_guard guard(lock_);
  const auto found = values_.find(key);
  if (found == values_.end()) return false;
  const auto serial_of = [](Values::iterator entry) { return entry->second.serial; };
  order_.erase(std::ranges::lower_bound(order_, serial_of(found), {}, serial_of));
  values_.erase(found);
  return true;
}

}  // namespace vb::comm
