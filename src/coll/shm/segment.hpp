// Memory in which the ranks of one node post data for each other, with no matching and no queue.
//
// Each rank writes only its own ring of slots. The ranks go through the same rounds in the same order; a
// round takes the same slots in every ring, and any rank may post in it. Only blocking calls use the segment,
// since they alone are sure to run one at a time and in one order.
#pragma once

#include <atomic>

#include "base/shared_copy.hpp"
#include "base/shared_memory.hpp"
#include "coll/team.hpp"
#include "runtime/progress.hpp"

namespace vb::coll {

class ShmCollSegment {
  static constexpr std::size_t slots = 128, slot_size = 16 << 10;
  // Short data shares the flag's cache line, or the one that is fetched with it.
  struct alignas(2 * cache_line) Header {
    std::atomic<std::uint64_t> round_end;
    std::uint64_t total;
    std::array<std::byte, 2 * cache_line - 16> data;
  };
  struct alignas(4096) Ring {
    std::array<std::byte, slots * slot_size> data;
    std::array<Header, slots> headers;
    std::atomic<std::uint64_t> finished;  // The end of the last round that this rank has no more use for.
  };

 public:
  static constexpr std::size_t round_capacity = slots * slot_size / 8;

  // Collective over one node's ranks. Either all of them get a segment or none does.
  static Task set_up(Team node, std::unique_ptr<ShmCollSegment>& segment);
  ShmCollSegment(SharedMemory memory, int rank, int ranks);
  ShmCollSegment(const ShmCollSegment&) = delete;
  ShmCollSegment& operator=(const ShmCollSegment&) = delete;
  ~ShmCollSegment();

  class Round;

 private:
  bool others_have_finished(std::uint64_t slot);
  void put_long(const Buffer& data, std::byte* to);
  void prefault(std::size_t size) {
    if (size > 4096) prefault_.count(size, rings_[rank_].data);  // Shorter posts touch few of the pages.
  }

  SharedMemory memory_;
  Ring* rings_;
  int rank_, ranks_;
  std::uint64_t next_ = 0;      // Slots are numbered without end.
  std::uint64_t finished_ = 0;  // What every other rank is known to have finished.
  Prefault prefault_;
  CacheDistance distance_;
  int sampled_;                      // The other ranks take turns to have their distance measured.
  std::vector<std::uint64_t> seen_;  // What each was last seen to have finished.
};

// A rank that posts awaits `room()`, `put`s its data and calls `post()`. One that reads awaits `posts(...)`.
// The data lasts until this goes, which it must before the next round begins.
class ShmCollSegment::Round {
  // An answer from another core takes less time than suspending and being polled.
  template <class Condition>
  auto until(Condition condition) const {
    struct Eager : runtime::Until<Condition> {
      using runtime::Until<Condition>::Until;
      bool await_ready() {
        for (std::uint32_t tries = 0; !runtime::Until<Condition>::await_ready(); ++tries) {
          if (tries >= 2 * runtime::Backoff::free_spins) return false;
        }
        return true;
      }
    };
    return Eager(*call_.channel, condition, call_.context);
  }

 public:
  // `capacity` is what a rank may post. `total` is the size of the whole operation, for readers to compare.
  Round(const Team& team, std::size_t capacity, std::size_t total)
      : segment_(*team.segment),
        call_(*team.call),
        total_(total),
        short_(capacity <= sizeof(Header::data)),
        start_(segment_.next_) {
    const std::size_t count = short_ ? 1 : (capacity + slot_size - 1) / slot_size;
    if (segment_.next_ % slots + count > slots) segment_.next_ = round_up(segment_.next_, slots);
    slot_ = segment_.next_ % slots;
    end_ = segment_.next_ += count;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() {
    segment_.rings_[segment_.rank_].finished.store(kept_ ? start_ : end_, std::memory_order_release);
  }
  // Makes the data last through the next round too.
  void keep() { kept_ = true; }

  auto wait_for_space() const {
    return until(
        [this] { return end_ <= segment_.finished_ + slots || segment_.others_have_finished(end_ - slots); });
  }
  void put(const Buffer& data, std::size_t offset = 0) const {
    std::byte* const to = of(segment_.rank_) + offset;
    short_ ? data.pack(0, data.size, to) : segment_.put_long(data, to);
  }
  // The same for a place that this rank was the last to read, where streaming would be a loss.
  void put_back(const Buffer& data, std::size_t offset) const {
    segment_.prefault(data.size);
    data.pack(0, data.size, of(segment_.rank_) + offset);
  }
  void publish() const {
    Header& mine = header(segment_.rank_);
    mine.total = total_;
    mine.round_end.store(end_, std::memory_order_release);
  }

  // Of the other ranks from `low` up to `high`.
  auto wait_for_ranks(int low, int high) const {
    return until([this, low, high]() mutable {
      for (; low < high; ++low) {
        if (low == segment_.rank_) continue;
        if (header(low).round_end.load(std::memory_order_acquire) != end_) return false;
        if (header(low).total != total_) call_.mismatched = true;
        // A rank that only posts runs ahead, and its later posts can be on their way meanwhile.
        __builtin_prefetch(&segment_.rings_[low].headers[(slot_ + 4) % slots]);
      }
      return true;
    });
  }
  std::byte* of(int rank) const {
    return short_ ? header(rank).data.data() : &segment_.rings_[rank].data[slot_ * slot_size];
  }

 private:
  Header& header(int rank) const { return segment_.rings_[rank].headers[slot_]; }

  ShmCollSegment& segment_;
  Call& call_;
  std::size_t total_;
  bool short_, kept_ = false;
  std::uint64_t start_;
  std::size_t slot_;
  std::uint64_t end_;
};

}  // namespace vb::coll
