#include "pt2pt/matcher.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace vb::pt2pt {

std::vector<Entry*> EntryTable::all() const {
  std::vector<Entry*> entries;
  for (const List<Entry>& list : buckets_) {
    for (Entry* entry = list.front(); entry != nullptr; entry = entry->hook.next) entries.push_back(entry);
  }
  return entries;
}

void EntryTable::resize() {
  capacity_ = std::bit_ceil(std::max<std::size_t>(size_, 128));
  std::vector<List<Entry>> old;
  try {
    old = std::exchange(buckets_, std::vector<List<Entry>>(2 * capacity_));
  } catch (const std::bad_alloc&) {
    return;
  }
  shift_ = 64 - std::countr_zero(buckets_.size());
  for (List<Entry>& list : old) {
    while (Entry* entry = list.pop_front()) bucket(entry->envelope).push_back(*entry);
  }
}

void Matcher::unpost(PostedReceive& receive) {
  posted_count_.subtract(1);
  if (receive.sequence == 0) return queued_.remove(receive);
  hashed_.remove(receive);
  if (shape_of(receive.envelope) != 0) --hashed_wildcards_;
}

[[gnu::flatten]] PostedReceive* Matcher::take_receive(Envelope message) {
  auto* earliest = hashed_.empty() ? nullptr : static_cast<PostedReceive*>(hashed_.first(message));
  for (unsigned shape = 1; hashed_wildcards_ != 0 && shape < shapes; ++shape) {
    auto* found = static_cast<PostedReceive*>(hashed_.first(in_shape(message, shape)));
    if (found != nullptr && (earliest == nullptr || found->sequence < earliest->sequence)) earliest = found;
  }
  while (earliest == nullptr && !queued_.empty()) {
    auto& oldest = static_cast<PostedReceive&>(*queued_.front());
    const unsigned shape = shape_of(oldest.envelope);
    if (oldest.envelope == in_shape(message, shape)) {
      earliest = &oldest;
    } else {
      queued_.pop_front();
      oldest.sequence = ++sequence_;
      hashed_.insert(oldest);
      if (shape != 0) ++hashed_wildcards_;
    }
  }
  if (earliest != nullptr) unpost(*earliest);
  return earliest;
}

void Matcher::index(WaitingMessage& message, unsigned shape) {
  message.entries[shape].envelope = in_shape(message.envelope(), shape);
  waiting_.insert(message.entries[shape]);
}

void Matcher::add(WaitingMessage& message, Envelope envelope) {
  message.sequence = ++sequence_;
  message.entries[0].envelope = envelope;
  for (unsigned shape = 0; shape < shapes; ++shape) {
    if (indexed_[shape]) index(message, shape);
  }
}

void Matcher::remove(WaitingMessage& message) {
  for (unsigned shape = 0; shape < shapes; ++shape) {
    if (indexed_[shape]) waiting_.remove(message.entries[shape]);
  }
}

std::vector<WaitingMessage*> Matcher::messages() const {
  std::vector<WaitingMessage*> found;
  for (Entry* entry : waiting_.all()) {
    if (shape_of(entry->envelope) == 0) found.push_back(reinterpret_cast<WaitingMessage*>(entry));
  }
  std::ranges::sort(found, {}, &WaitingMessage::sequence);
  return found;
}

WaitingMessage* Matcher::search(Envelope receive) {
  const unsigned shape = shape_of(receive);
  if (!indexed_[shape]) {
    for (WaitingMessage* message : messages()) index(*message, shape);
    indexed_[shape] = true;
  }
  Entry* entry = waiting_.first(receive);
  return entry != nullptr ? reinterpret_cast<WaitingMessage*>(entry - shape) : nullptr;
}

}  // namespace vb::pt2pt
