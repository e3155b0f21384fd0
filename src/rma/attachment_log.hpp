// How origins learn what is attached to a dynamic window. The owner logs each change in memory that origins
// read, and an origin reads only the records that it has not seen. When most records are obsolete the owner
// starts a new generation with just the attached extents, so a change costs each side a constant number of
// records on average.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "netmod/netmod.hpp"

namespace vb::rma {

// A piece of attached memory. As a record of the log, one with no size detaches the piece at its address.
struct Extent {
  std::uint64_t address, size;
  netmod::Key key;
};

// Origins read this first, from the target's Control, to find the records.
struct LogHeader {
  netmod::Remote records;
  std::uint64_t count, generation;
};

// An origin's copy of one target's attachments.
class AttachedExtents {
 public:
  // The first record of that log which the copy lacks.
  std::uint64_t first_missing(const LogHeader& log) const {
    return log.generation == generation_ ? seen_ : 0;
  }
  // `tail` is the end of that log, and holds at least the missing records.
  void catch_up(const LogHeader& log, std::span<const Extent> tail) {
    if (log.generation != generation_) by_address_.clear();
    for (const Extent& record : tail.last(log.count - first_missing(log))) {
      if (record.size == 0) {
        by_address_.erase(record.address);
      } else {
        by_address_[record.address] = record;
      }
    }
    generation_ = log.generation;
    seen_ = log.count;
  }

  std::optional<Extent> around(std::uint64_t address) const {
    auto above = by_address_.upper_bound(address);
    if (above == by_address_.begin()) return std::nullopt;
    const Extent& extent = (--above)->second;
    return address - extent.address < extent.size ? std::optional(extent) : std::nullopt;
  }

  std::uint32_t detaches = 0;  // The target's count of detaches when the copy last caught up.

 private:
  std::map<std::uint64_t, Extent> by_address_;
  std::uint64_t generation_ = 0, seen_ = 0;
};

}  // namespace vb::rma
