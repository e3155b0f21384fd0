#include "pt2pt/matcher.hpp"

#include <algorithm>
#include <utility>

namespace vb::pt2pt {

std::vector<Entry*> EntryTable::all() const {
  std::vector<Entry*> entries;
  for (const List<Entry>& list : buckets_) {
    for (Entry* entry = list.front(); entry != nullptr; entry = entry->hook.next) entries.push_back(entry);
  }
  return entries;
}

void EntryTable::grow() {
  std::vector<List<Entry>> old = std::exchange(buckets_, std::vector<List<Entry>>(2 * buckets_.size()));
  --shift_;
  capacity_ *= 2;
  for (List<Entry>& list : old) {
    while (Entry* entry = list.pop_front()) bucket(entry->envelope).push_back(*entry);
  }
}

PostedReceive* Matcher::take_earliest(PostedReceive* exact, Envelope message) {
  PostedReceive* earliest = exact;
  for (unsigned shape = 1; shape < shapes; ++shape) {
    auto* found = static_cast<PostedReceive*>(posted_.first(in_shape(message, shape)));
    if (found != nullptr && (earliest == nullptr || found->sequence < earliest->sequence)) earliest = found;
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
  if (!std::exchange(indexed_[shape], true)) {
    for (WaitingMessage* message : messages()) index(*message, shape);
  }
  Entry* entry = waiting_.first(receive);
  return entry != nullptr ? reinterpret_cast<WaitingMessage*>(entry - shape) : nullptr;
}

}  // namespace vb::pt2pt
