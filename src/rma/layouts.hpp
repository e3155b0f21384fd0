// How a handler's request tells the target where its bytes lie, without a list of all the runs.
//
// A description is a datatype's extent and layout as 64-bit words. That of a vector or a subarray has three
// words for each dimension, and so travels in every request. A longer one is sent to a target once, which
// keeps it until the origin has evicted it or the window is freed.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "dtype/datatype.hpp"

namespace vb::rma {

using Description = std::span<const Count>;

// Writes the description into `room`. It is empty if it does not fit, or if the layout is nested too deeply.
Description describe(const dtype::Datatype& type, std::span<Count> room);
// A type of bytes that has the described extent and layout, and whose first byte lies at displacement 0.
Ref<dtype::Datatype> rebuild(Description description);

// An origin's record of the last few long descriptions that it has used in one window, and of the targets
// that keep them. They are compared by content, since programs such as Global Arrays make a new datatype for
// each call. Any thread may use it.
class SentLayouts {
  struct Entry;

 public:
  // A target's id for a layout, or 0 if it keeps none. The layout is not evicted while this exists.
  struct Lease {
    std::shared_ptr<Entry> entry;
    std::uint64_t id = 0;
  };
  // It has the target release the ids of evicted layouts and keep the description, and returns the new id.
  using Send = std::function<std::uint64_t(Description, std::span<const std::uint64_t> evicted)>;

  // This calls `send` at the layout's second use on that rank, so one for a single use takes no memory there.
  Lease use(int rank, const dtype::Datatype& type, const Send& send);

 private:
  struct AtTarget {
    std::uint64_t id = 0;
    int uses = 0;  // It stops at 2.
  };
  struct Entry {
    const std::vector<Count> words;  // Empty if the description is too long to keep.
    const Count extent;
    // It saves the comparison of the words while the program keeps its datatype. It shares the layout's
    // nodes, so no later datatype can have their address.
    dtype::Layout last_seen;
    std::map<int, AtTarget> targets;
  };
  // Null if the layout is new and every entry is leased.
  std::shared_ptr<Entry> find(const dtype::Datatype& type);
  bool make_room();

  SpinLock lock_;                              // It is never held while sending.
  std::list<std::shared_ptr<Entry>> entries_;  // The last one used comes first.
  // By rank. A target hears of these only with its next layout, since no epoch need be open on it before.
  std::map<int, std::vector<std::uint64_t>> evicted_;
};

// The layouts that a target keeps for one window, under the service channel's lock. Origins that send equal
// descriptions share one. All windows of a process have one budget, and an origin that is refused goes on
// listing its runs. Only origins evict, so a request never has to be repeated.
class KeptLayouts {
 public:
  KeptLayouts() = default;
  KeptLayouts(const KeptLayouts&) = delete;
  KeptLayouts& operator=(const KeptLayouts&) = delete;
  ~KeptLayouts();

  // Returns room for a description, which the origin fills by puts, or null if the budget is spent.
  Count* reserve(std::size_t words);
  // Takes the description from that room. The result lasts until each call has been matched by a `release`.
  const dtype::Datatype* keep(const Count* room);
  void release(const dtype::Datatype* type);

 private:
  struct Kept {
    Ref<dtype::Datatype> type;
    std::size_t users = 0;
  };
  using ByDescription = std::map<std::vector<Count>, Kept>;
  void give_back(std::size_t words);

  std::map<const Count*, std::vector<Count>> arriving_;
  ByDescription kept_;
  std::map<const dtype::Datatype*, ByDescription::iterator> by_type_;
  std::size_t words_ = 0;  // Of the descriptions that are arriving or kept.
};

}  // namespace vb::rma
