// A description starts with the extent. A layout then is one of these:
//   a run       its size, which is positive
//   a stride    0, the count, the stride, and the item's layout
//   a list      minus the number of entries, and for each its offset and its layout
#include "rma/layouts.hpp"

#include "base/assert.hpp"
#include "mpi_types.h"

namespace vb::rma {
namespace {

using dtype::Typemap;

// The depth bounds the recursion on the service thread's stack.
constexpr int deepest_description = 32;
constexpr std::size_t most_sent_layouts = 8;
// A list takes two words for each run.
constexpr std::size_t longest_description = std::size_t{1} << 16, most_kept_words = std::size_t{1} << 18;
constinit std::size_t kept_words = 0;  // In all windows.

struct Describer {
  bool add(Count word) {
    if (used == room.size()) return false;
    room[used++] = word;
    return true;
  }
  bool add(const dtype::Layout& layout, int depth) {
    const dtype::LayoutNode* node = layout.node.get();
    if (node == nullptr) return add(layout.size);
    if (depth == deepest_description) return false;
    if (node->strided()) return add(0) && add(node->count) && add(node->stride) && add(node->item, depth + 1);
    const std::size_t count = node->offsets.size();
    bool fits = 2 * count < room.size() - used && add(-static_cast<Count>(count));
    for (std::size_t i = 0; fits && i < count; ++i) {
      fits = add(node->offsets[i]) && (node->entries.empty() ? add(node->starts[i + 1] - node->starts[i])
                                                             : add(node->entries[i], depth + 1));
    }
    return fits;
  }

  std::span<Count> room;
  std::size_t used = 0;
};

Typemap read_layout(const Count*& next) {
  const Count first = *next++;
  if (first > 0) return dtype::consecutive(dtype::predefined(MPI_BYTE), first);
  if (first == 0) {
    const Count count = *next++, stride = *next++;
    return dtype::repeat(read_layout(next), count, stride);
  }
  dtype::Concatenation list;
  for (Count left = -first; left > 0; --left) {
    const Count offset = *next++;
    list.add(read_layout(next), offset);
  }
  return list.finish();
}

// The room grows in steps, so that a short list does not pay for the longest. Empty if it is too long.
std::vector<Count> describe_at_length(const dtype::Datatype& type) {
  for (std::size_t words = longest_description / 64; words <= longest_description; words *= 8) {
    std::vector<Count> room(words);
    if (const Description found = describe(type, room); !found.empty()) return {found.begin(), found.end()};
  }
  return {};
}

}  // namespace

Description describe(const dtype::Datatype& type, std::span<Count> room) {
  Describer out{room};
  return out.add(type.extent) && out.add(type.layout, 0) ? room.first(out.used) : Description{};
}

Ref<dtype::Datatype> rebuild(Description description) {
  const Count* next = &description[1];
  Typemap map = read_layout(next);
  VB_ASSERT(next == description.data() + description.size());
  return make<dtype::Datatype>(dtype::resize(std::move(map), 0, description[0]));
}

SentLayouts::Lease SentLayouts::use(int rank, const dtype::Datatype& type, const Send& send) {
  std::shared_ptr<Entry> entry;
  std::vector<std::uint64_t> evicted;
  {
    const Guard guard(lock_);
    entry = find(type);
    if (entry == nullptr || entry->words.empty()) return {};
    AtTarget& known = entry->targets[rank];
    if (known.uses == 2 || ++known.uses == 1) return {entry, known.id};
    if (auto ids = evicted_.extract(rank)) evicted = std::move(ids.mapped());
  }
  const std::uint64_t id = send(entry->words, evicted);
  const Guard guard(lock_);
  entry->targets[rank].id = id;
  return {entry, id};
}

std::shared_ptr<SentLayouts::Entry> SentLayouts::find(const dtype::Datatype& type) {
  const auto take = [&](auto matches) -> std::shared_ptr<Entry> {
    const auto found = std::ranges::find_if(
        entries_, [&](const auto& entry) { return entry->extent == type.extent && matches(*entry); });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    entries_.front()->last_seen = type.layout;
    return entries_.front();
  };
  if (auto known = take([&](const Entry& entry) { return entry.last_seen == type.layout; })) return known;
  std::vector<Count> words = describe_at_length(type);
  if (auto known = take([&](const Entry& entry) { return entry.words == words; })) return known;
  if (!make_room()) return nullptr;
  return entries_.emplace_front(new Entry{std::move(words), type.extent, type.layout});
}

// Leases are given only under the lock, so an entry that has none cannot gain one here.
bool SentLayouts::make_room() {
  if (entries_.size() < most_sent_layouts) return true;
  const auto oldest = std::find_if(entries_.rbegin(), entries_.rend(),
                                   [](const auto& entry) { return entry.use_count() == 1; });
  if (oldest == entries_.rend()) return false;
  for (const auto& [rank, known] : (*oldest)->targets) {
    if (known.id != 0) evicted_[rank].push_back(known.id);
  }
  entries_.erase(std::next(oldest).base());
  return true;
}

KeptLayouts::~KeptLayouts() { give_back(words_); }

void KeptLayouts::give_back(std::size_t words) {
  words_ -= words;
  kept_words -= words;
}

Count* KeptLayouts::reserve(std::size_t words) {
  if (words > most_kept_words - kept_words) return nullptr;
  std::vector<Count> room(words);
  words_ += words;
  kept_words += words;
  Count* const address = room.data();
  arriving_.emplace(address, std::move(room));
  return address;
}

const dtype::Datatype* KeptLayouts::keep(const Count* room) {
  const auto [entry, is_new] = kept_.try_emplace(std::move(arriving_.extract(room).mapped()));
  auto& [words, kept] = *entry;
  if (is_new) {
    kept.type = rebuild(words);
    by_type_.emplace(kept.type.get(), entry);
  } else {
    give_back(words.size());
  }
  ++kept.users;
  return kept.type.get();
}

void KeptLayouts::release(const dtype::Datatype* type) {
  const auto entry = by_type_.at(type);
  if (--entry->second.users != 0) return;
  give_back(entry->first.size());
  by_type_.erase(type);
  kept_.erase(entry);
}

}  // namespace vb::rma
