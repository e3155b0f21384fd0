// Shared memory in which the ranks of one node publish data for each other, with no matching and no queue.
//
// Each rank has a ring of slots to publish in. The ranks go through the same rounds in the same order; a
// round takes the same slots in every ring, and any rank may publish in it. Only blocking calls use the
// segment, since they alone are sure to run one at a time and in one order.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "base/assert.hpp"
#include "base/shared_copy.hpp"
#include "base/shared_memory.hpp"
#include "coll/team.hpp"
#include "runtime/progress.hpp"

namespace vb::coll {

class ShmCollSegment {
  static constexpr std::size_t slots = 128;
  // Short data shares the flag's cache line, or the one that is fetched with it.
  struct alignas(2 * cache_line) Header {
    std::atomic<std::uint64_t> round_end;  // The flag: it equals the round's end once the data is published.
    std::uint64_t total;                   // The size of the whole operation, as the publisher knows it.
    std::array<std::byte, 2 * cache_line - 16> data;
  };
  // The segment has every rank's Ring, and then every rank's data. So a barrier touches few page tables.
  struct Ring {
    std::array<Header, slots> headers;
    std::atomic<std::uint64_t> finished;  // The end of the last round that this rank has no more use for.
  };

 public:
  // The bytes of data in one rank's ring are a power of two between these.
  static constexpr std::size_t least_data = 16 << 10, most_data = 2 << 20;

  // Collective over one node's ranks. Either all of them get a segment or none does.
  static Task set_up(Team node, bool only_short_data, std::unique_ptr<ShmCollSegment>& segment);
  ShmCollSegment(SharedMemory memory, int rank, int ranks, std::size_t data_size);
  ShmCollSegment(const ShmCollSegment&) = delete;
  ShmCollSegment& operator=(const ShmCollSegment&) = delete;
  ~ShmCollSegment();

  // The most that a rank can publish in one round.
  std::size_t round_capacity() const { return slots / 8 << slot_shift_; }
  // Whether to use it for a call in which a rank publishes so many bytes. Messages beat many short rounds.
  bool suits(std::size_t bytes) const { return round_capacity() >= 64 << 10 || bytes <= round_capacity(); }

  class Round;

 private:
  static std::size_t data_offset(int ranks) { return round_up(ranks * sizeof(Ring), 64 << 10); }
  std::byte* data_of(int rank, std::size_t slot) const {
    return data_ + ((rank * slots + slot) << slot_shift_);
  }
  bool others_have_finished(std::uint64_t slot);
  void put_long(const Buffer& data, std::byte* to);
  void prefault(std::size_t size) {
    if (size > 4096)
      prefault_.count(size,
                      {data_of(rank_, 0), slots << slot_shift_});  // Shorter data touches few of the pages.
  }

  SharedMemory memory_;
  Ring* rings_;
  std::byte* data_;
  int rank_, ranks_;
  int slot_shift_;  // The logarithm of a slot's size.
  // Slots are numbered from 0 without wrapping, and slot s lies at s % slots in a ring. Every counter only
  // grows, and at all times
  //
  //   finished_ <= each other ring's `finished`,   finished_ <= next_,   this ring's `finished` <= next_.
  //
  // A rank writes in a round only if the round ends by finished_ + slots, so it overwrites nothing unread.
  std::uint64_t next_ = 0;      // The end of this rank's latest round.
  std::uint64_t finished_ = 0;  // Every other rank is known to be done with the slots below this.
  Prefault prefault_;
  CacheDistance distance_;
  int sampled_;                      // The other ranks take turns to have their distance measured.
  std::vector<std::uint64_t> seen_;  // Each ring's `finished` when this rank last read it.
};

// A writer awaits `wait_for_space`, and then calls `put` and `publish`. A reader awaits `wait_for_ranks`, and
// then reads at `of`. The data stays valid until the Round is destroyed, which must precede the next round.
class ShmCollSegment::Round {
  // In place of the total, it says that a peer has failed and that the rank's data may be missing.
  static constexpr std::uint64_t no_data = UINT64_MAX;

  // Spins briefly before it suspends, since another core usually answers sooner than a poll would come round.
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
  // `capacity` is the most that a rank may publish. `total` is the size of the whole operation, for readers
  // to compare.
  Round(const Team& team, std::size_t capacity, std::size_t total)
      : segment_(*team.segment),
        call_(*team.call),
        total_(total),
        short_(capacity <= sizeof(Header::data)),
        start_(segment_.next_) {
    call_.channel->assert_guarded();
    VB_ASSERT(capacity <= segment_.round_capacity() && segment_.finished_ <= start_);
    // A round's slots are adjacent, so one that would wrap skips to the start of the ring.
    const std::size_t count = short_ ? 1 : ((capacity - 1) >> segment_.slot_shift_) + 1;
    if (segment_.next_ % slots + count > slots) segment_.next_ = round_up(segment_.next_, slots);
    slot_ = segment_.next_ % slots;
    end_ = segment_.next_ += count;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() {
    VB_ASSERT(segment_.next_ == end_);
    VB_ASSERT(segment_.rings_[segment_.rank_].finished.load(std::memory_order_relaxed) <= start_);
    // This pairs with the acquire in `others_have_finished`: all reads of the slots come before their reuse.
    segment_.rings_[segment_.rank_].finished.store(kept_ ? start_ : end_, std::memory_order_release);
  }
  // Makes the data last through the next round too.
  void keep() { kept_ = true; }

  auto wait_for_space() const {
    return until([this] { return has_space() || segment_.others_have_finished(end_ - slots); });
  }
  void put(const Buffer& data, std::size_t offset = 0) const {
    VB_ASSERT(has_space() && offset + data.size <= reserved_bytes());
    std::byte* const to = of(segment_.rank_) + offset;
    short_ ? data.pack(0, data.size, to) : segment_.put_long(data, to);
  }
  // The same without streaming stores, for memory that this rank read last and so has in its cache.
  void put_back(const Buffer& data, std::size_t offset) const {
    VB_ASSERT(has_space() && offset + data.size <= reserved_bytes());
    segment_.prefault(data.size);
    data.pack(0, data.size, of(segment_.rank_) + offset);
  }
  void publish() const {
    VB_ASSERT(has_space());
    Header& mine = header(segment_.rank_);
    mine.total = call_.status == netmod::Status::ok ? total_ : no_data;
    mine.round_end.store(end_, std::memory_order_release);
  }

  // Waits until ranks `low` to `high` - 1, other than this one, have published.
  auto wait_for_ranks(int low, int high) const {
    return until([this, low, high]() mutable {
      for (; low < high; ++low) {
        if (low == segment_.rank_) continue;
        if (header(low).round_end.load(std::memory_order_acquire) != end_) return false;
        if (const std::uint64_t total = header(low).total; total != total_) [[unlikely]] {
          call_.mismatched = true;
          if (total == no_data) call_.status = netmod::Status::failed;
        }
        // A rank that only writes runs ahead of its readers, so its later headers are worth fetching early.
        __builtin_prefetch(&segment_.rings_[low].headers[(slot_ + 4) % slots]);
      }
      return true;
    });
  }
  std::byte* of(int rank) const { return short_ ? header(rank).data.data() : segment_.data_of(rank, slot_); }

 private:
  bool has_space() const { return end_ <= segment_.finished_ + slots; }
  std::size_t reserved_bytes() const {
    return short_ ? sizeof(Header::data) : ((end_ - 1) % slots + 1 - slot_) << segment_.slot_shift_;
  }
  Header& header(int rank) const { return segment_.rings_[rank].headers[slot_]; }

  ShmCollSegment& segment_;
  Call& call_;
  std::size_t total_;
  bool short_, kept_ = false;
  std::uint64_t start_;  // The end of the round before.
  std::size_t slot_;     // Where this round begins in a ring.
  std::uint64_t end_;    // The number of the slot after its last.
};

}  // namespace vb::coll
