#include "memory/refusals.hpp"

#include <algorithm>

namespace vb::memory {
namespace {

// A mapping that serves only this many messages leaves no skips behind for the next one at its address.
constexpr unsigned brief_use = 3;
constexpr unsigned most_doublings = 10;
constexpr std::size_t most_refusals = 4096;

}  // namespace

bool Refusals::skips(Pages pages) {
  const std::lock_guard guard(mutex_.for_reading());
  for (auto each = by_end_.upper_bound(pages.start); each != by_end_.end() && each->second.start < pages.end;
       ++each) {
    if (each->second.skips_left > 0 && each->second.skips_left-- > 0) return true;
  }
  return false;
}

void Refusals::add(Pages area) {
  const std::lock_guard guard(mutex_);
  const auto known = by_end_.upper_bound(area.start);
  const bool again = known != by_end_.end() && known->second.start < area.end;
  const unsigned examinations = again ? std::min(known->second.examinations + 1, most_doublings) : 1;
  erase(area);
  if (by_end_.size() == most_refusals) by_end_.clear();
  Refusal& refusal = by_end_[area.end];
  refusal.start = area.start;
  refusal.examinations = examinations;
  refusal.skips_left = examinations > brief_use ? 1 << examinations : 0;
}

void Refusals::remove(Pages pages) {
  const std::lock_guard guard(mutex_);
  erase(pages);
}

void Refusals::erase(Pages pages) {
  for (auto each = by_end_.upper_bound(pages.start); each != by_end_.end() && each->second.start < pages.end;)
    each = by_end_.erase(each);
}

}  // namespace vb::memory
