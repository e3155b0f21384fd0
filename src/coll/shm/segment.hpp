// Shared memory in which the ranks of one node publish data for each other, with no matching and no queue.
//
// Each rank has a ring of slots to publish in. The ranks go through the same rounds in the same order; a
// round takes the same slots in every ring, and any rank may publish in it. So the calls that use one segment
// must run one at a time and in one order; see series.hpp.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "base/shared_copy.hpp"
#include "base/shared_memory.hpp"
#include "coll/shm/hierarchy.hpp"
#include "coll/size_check.hpp"
#include "coll/team.hpp"
#include "runtime/progress.hpp"

namespace vb::coll {

extern Counter shared_flag_reads;

class ShmCollSegment {
  static constexpr std::size_t slots = 128;
  // Short data shares the flag's cache line, or the one that is fetched with it.
  struct alignas(2 * cache_line) Header {
    std::atomic<std::uint64_t> flag;   // The round and the step that were published last.
    std::atomic<std::uint64_t> total;  // The size of the whole operation, as the publisher knows it.
    std::array<std::byte, 2 * cache_line - 16> data;
  };
  // In place of the data, the header of a long round tells which bytes a reader should time, if any.
  struct TimedPut {
    std::uint32_t offset = 0, size = 0;
    CopyTuner::Sample sample = CopyTuner::untimed;
  };
  // The segment has the Sleepers, every rank's Ring, and then every rank's data. So a barrier touches few
  // page tables.
  struct Ring {
    std::array<Header, slots> headers;
    std::atomic<std::uint64_t> finished;  // This rank has no more use for the slots below it.
    alignas(2 * cache_line) CopyTuner::ReadCosts read_costs;
  };
  struct Sleepers {
    alignas(2 * cache_line) std::atomic<std::uint32_t> count;
    std::atomic<bool> is_out_of_step;  // Set for good, by `give_up`.
    // For each rank, the one that it may be asleep for, plus one.
    std::atomic<std::uint16_t>* awaited() { return reinterpret_cast<std::atomic<std::uint16_t>*>(this + 1); }
  };

 public:
  // The bytes of data in one rank's ring are a power of two between these.
  static constexpr std::size_t least_data = 16 << 10, most_data = 2 << 20;
  static constexpr std::size_t most_short = sizeof(Header::data);  // The most that needs no slot of data.

  // Collective over one node's ranks. Either all of them get a segment or none does.
  static Task set_up(Team node, bool only_short_data, std::unique_ptr<ShmCollSegment>& segment);
  ShmCollSegment(SharedMemory memory, const Team& node, std::size_t data_size, std::vector<Place> places);
  ShmCollSegment(const ShmCollSegment&) = delete;
  ShmCollSegment& operator=(const ShmCollSegment&) = delete;
  ~ShmCollSegment();

  // The most that a rank can publish in one round.
  std::size_t round_capacity() const { return std::min<std::size_t>(slots / 4 << slot_shift_, 256 << 10); }
  // Whether to use it for a call in which a rank publishes so many bytes, in rounds that it shares among
  // `readers`. Messages beat many short rounds.
  bool suits(std::size_t bytes, std::size_t readers) const {
    return bytes <= round_capacity() || round_capacity() >= std::max<std::size_t>(16 << 10, readers << 12);
  }
  // Whether all ranks cannot simply read from all.
  bool needs_tree() const { return ranks_ > Hierarchy::fan_in; }
  // Whether a broadcast gains by being passed on.
  bool has_relays() const { return has_relays_; }

  // Stands for a call with no data, which needs nothing from other ranks. If one of those has data after all
  // and waits for this rank, it finds the round finished and reports the mismatch. It needs no guard.
  void skip_round() { finish(++next_); }
  // Whether `wake_sleepers`, which needs the guard, must follow a store that another rank may wait for.
  bool has_sleepers() const { return sleepers_.count.load(std::memory_order_relaxed) != 0; }
  [[gnu::noinline]] void wake_sleepers();

  class Round;

  const std::vector<Place> places;
  const Hierarchy hardware, subtrees;

 private:
  static std::size_t rings_offset(int ranks) {
    return round_up(sizeof(Sleepers) + 2UL * ranks, alignof(Ring));
  }
  static std::size_t data_offset(int ranks) {
    return round_up(rings_offset(ranks) + ranks * sizeof(Ring), 64 << 10);
  }
  std::byte* data_of(int rank, std::size_t slot) const {
    return data_ + ((rank * slots + slot) << slot_shift_);
  }
  // This pairs with the acquire in `rank_short_of`: all reads of the slots come before their reuse.
  void finish(std::uint64_t end) { rings_[rank_].finished.store(end, std::memory_order_release); }
  // A rank that has not finished the slots below this one, or -1.
  [[gnu::noinline]] int rank_short_of(std::uint64_t slot);
  // Asks that rank, or with -1 none, to wake this one.
  [[gnu::noinline]] void sleep_for(int rank);
  void wake(int rank);
  // For ranks whose sizes differ so much that their rounds may take different slots. From then on every call
  // that uses the segment throws, at once on this rank and in its next long wait on any other.
  [[gnu::cold]] void give_up();
  // A rank that leaves a cancelled wait is out of step too, but the others must not take it for that.
  [[noreturn]] void report_end(const Call& call, netmod::Status cancellation);
  [[gnu::noinline]] void put_long(const Buffer& data, std::byte* to, std::size_t offset, TimedPut& timed);
  [[gnu::noinline]] void time_reading(int rank, const std::byte* data, const TimedPut& timed) const;
  void prefault(std::size_t size) {
    if (size > 4096)
      prefault_.count(size,
                      {data_of(rank_, 0), slots << slot_shift_});  // Shorter data touches few of the pages.
  }

  SharedMemory memory_;
  Sleepers& sleepers_;
  Ring* rings_;
  std::byte* data_;
  int rank_, ranks_;
  int slot_shift_;                   // The logarithm of a slot's size.
  int awaited_ = -1, lagging_ = -1;  // The last values of `sleep_for` and `rank_short_of`.
  // Slots are numbered from 0 without wrapping, and slot s lies at s % slots in a ring. Every counter only
  // grows, and no rank will read a slot below `finished_` again. A rank writes in a round only if the round
  // ends by finished_ + slots, so it overwrites nothing unread.
  std::uint64_t next_ = 0;  // The end of this rank's latest round.
  std::uint64_t finished_ = 0;
  bool has_relays_ = false, is_in_background_ = false, is_out_of_step_ = false;
  netmod::Status cancellation_ = netmod::Status::ok;
  Prefault prefault_;
  CopyTuner tuner_{CopyTuner::Method::streaming};
  runtime::Channel& channel_;
  std::vector<netmod::Peer> peers_;
};

// A writer awaits `wait_for_space`, and then calls `put` and `publish`. A reader awaits `wait_for_ranks`, and
// then reads at `of`. The data stays valid until the Round is destroyed, which must precede the next round. A
// rank may publish several steps in one round, in rising order.
class ShmCollSegment::Round {
  // In place of the total, these say that a peer has failed and the rank's data may be missing, that the
  // rank has heard of another total, or that its communicator is revoked.
  static constexpr std::uint64_t no_data = UINT64_MAX, totals_differ = UINT64_MAX - 1,
                                 revoked = UINT64_MAX - 2;

  // `blocker(is_late)` returns a rank that this one must wait for, or -1. A blocking call spins briefly
  // before it suspends, since another core usually answers sooner than a poll would come round.
  template <class Blocker>
  auto until(Blocker blocker) {
    const auto condition = [this, blocker](bool polled = true) mutable {
      // The service thread may be asleep while another thread starts this wait.
      const bool may_sleep = (polled || segment_.is_in_background_) && call_.channel->is_armed();
      for (const bool is_late = may_sleep || (polled && ++polls_ % 1024 == 0);;) {
        if (is_late && segment_.sleepers_.is_out_of_step.load()) return segment_.is_out_of_step_ = true;
        const int rank = blocker(is_late);
        if (rank >= 0 && is_late) note_wait(call_, segment_.peers_[rank]);
        if (rank < 0 || !may_sleep || rank == segment_.awaited_) return rank < 0;
        segment_.sleep_for(rank);
      }
    };
    using Base = runtime::Until<std::remove_const_t<decltype(condition)>>;
    struct Eager : Base {
      Eager(Call& call, ShmCollSegment& segment, const decltype(condition)& given)
          : Base(*call.channel, given, call.context),
            call(call),
            segment(segment),
            spins(call.blocks ? 2 * runtime::Backoff::free_spins : 0) {}
      bool await_ready() {
        for (std::uint32_t tries = 0; !this->condition_(false); ++tries) {
          if (tries < spins) continue;
          this->is_woken = true;
          return false;
        }
        return true;
      }
      void await_resume() const {
        if (this->cancellation_ != netmod::Status::ok || segment.is_out_of_step_) [[unlikely]]
          segment.report_end(call, this->cancellation_);
      }
      const Call& call;
      ShmCollSegment& segment;
      std::uint32_t spins;
    };
    return Eager(call_, segment_, condition);
  }

 public:
  static constexpr int most_steps = 64;

  // `capacity` is the most that a rank may publish. `total` is the size of the whole operation, for readers
  // to compare.
  Round(const Team& team, std::size_t capacity, std::size_t total)
      : segment_(*team.segment),
        call_(*team.call),
        total_(total),
        short_(capacity <= sizeof(Header::data)),
        start_(segment_.next_) {
    call_.channel->assert_guarded();
    VB_ASSERT(capacity <= segment_.round_capacity());
    // A round's slots are adjacent, so one that would wrap skips to the start of the ring. Its header does
    // not, so that ranks find each other's even if their sizes differ.
    const std::size_t count = short_ ? 1 : ((capacity - 1) >> segment_.slot_shift_) + 1;
    if (segment_.next_ % slots + count > slots) segment_.next_ = round_up(segment_.next_, slots);
    slot_ = segment_.next_ % slots;
    end_ = segment_.next_ += count;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;
  ~Round() {
    VB_ASSERT(segment_.next_ == end_);
    if (segment_.awaited_ >= 0) [[unlikely]]
      segment_.sleep_for(-1);
    // A writer that is a whole ring ahead keeps reading `finished`, which would make each store to it a miss.
    if ((short_ && end_ % 16 != 0) || segment_.cancellation_ != netmod::Status::ok) return;
    segment_.finish(kept_ ? start_ : end_);
    if (segment_.has_sleepers()) [[unlikely]]
      segment_.wake_sleepers();
  }
  // Makes the data last through the next round too.
  void keep() { kept_ = true; }
  // For a rank that has learnt this from what it has read, and that has kept no round. It saves reading every
  // ring's `finished` later.
  void all_have_entered() { segment_.finished_ = std::max(segment_.finished_, start_); }

  auto wait_for_space() {
    return until(
        [this](bool /*is_late*/) { return has_space() ? -1 : segment_.rank_short_of(end_ - slots); });
  }
  void put(const Buffer& data, std::size_t offset = 0) {
    VB_ASSERT(has_space() && offset + data.size <= reserved_bytes());
    std::byte* const to = of(segment_.rank_) + offset;
    data.size < CopyTuner::least_size ? data.pack(0, data.size, to)
                                      : segment_.put_long(data, to, offset, timed_);
  }
  // The same without streaming stores, for memory that this rank read last and so has in its cache.
  void put_back(const Buffer& data, std::size_t offset) const {
    VB_ASSERT(has_space() && offset + data.size <= reserved_bytes());
    segment_.prefault(data.size);
    data.pack(0, data.size, of(segment_.rank_) + offset);
  }
  void publish(int step = 1) {
    VB_ASSERT(has_space() && step < most_steps);
    Header& mine = header(segment_.rank_);
    if (!short_ && !std::exchange(has_published_, true))
      std::memcpy(mine.data.data(), &timed_, sizeof timed_);
    mine.total.store(call_.status != netmod::Status::ok
                         ? (call_.status == netmod::Status::revoked ? revoked : no_data)
                     : call_.mismatched ? totals_differ
                                        : total_,
                     std::memory_order_relaxed);
    mine.flag.store(end_ * most_steps + step, std::memory_order_release);
    // Readers fetch headers a little ahead, and this one lies beyond those.
    if (end_ + 8 <= segment_.finished_ + slots)
      prefetch_for_write(&segment_.rings_[segment_.rank_].headers[(slot_ + 8) % slots]);
    if (segment_.has_sleepers()) [[unlikely]]
      segment_.wake_sleepers();
  }

  // Waits until the ranks `rank_at(first)` to `rank_at(end - 1)`, other than this one, have published `step`.
  template <class Index, class RankAt>
  auto wait_for_each(Index first, Index end, int step, RankAt rank_at) {
    return until([this, first, end, step, rank_at](bool is_late) mutable {
      for (; first < end; ++first) {
        const int rank = rank_at(first);
        if (rank == segment_.rank_ || has_published(rank, step) || (is_late && has_skipped(rank, step)))
          continue;
        has_waited_ = true;
        return rank;
      }
      return -1;
    });
  }
  auto wait_for_ranks(int low, int high) {
    return wait_for_each(low, high, 1, [](int rank) { return rank; });
  }
  std::byte* of(int rank) const { return short_ ? header(rank).data.data() : segment_.data_of(rank, slot_); }

 private:
  bool has_space() const { return end_ <= segment_.finished_ + slots; }
  std::size_t reserved_bytes() const {
    return short_ ? sizeof(Header::data) : ((end_ - 1) % slots + 1 - slot_) << segment_.slot_shift_;
  }
  Header& header(int rank) const { return segment_.rings_[rank].headers[start_ % slots]; }
  [[gnu::always_inline]] bool has_published(int rank, int step) const {
    const Header& theirs = header(rank);
    if (theirs.flag.load(std::memory_order_acquire) < end_ * most_steps + step) return false;
    shared_flag_reads.add_on(call_.channel->index);
    if (const std::uint64_t total = theirs.total.load(std::memory_order_relaxed); total != total_)
        [[unlikely]] {
      call_.mismatched = true;
      if (total == no_data || total == revoked) {
        call_.status = total == no_data ? netmod::Status::failed : netmod::Status::revoked;
      } else if (!short_ || theirs.flag.load(std::memory_order_relaxed) / most_steps != end_) {
        segment_.give_up();
      }
    } else if (!short_ && step == 1) {
      if (const auto timed = load<TimedPut>(theirs.data.data()); timed.sample != CopyTuner::untimed)
          [[unlikely]]
        segment_.time_reading(rank, of(rank), timed);
    }
    // A rank that only writes may run ahead of its readers, and then its later headers are worth fetching
    // early.
    if (!has_waited_) __builtin_prefetch(&segment_.rings_[rank].headers[(slot_ + 4) % slots]);
    return true;
  }
  [[gnu::noinline]] bool has_skipped(int rank, int step) const;

  ShmCollSegment& segment_;
  Call& call_;
  std::size_t total_;
  bool short_, kept_ = false, has_published_ = false, has_waited_ = false;
  std::uint32_t polls_ = 0;
  TimedPut timed_;
  std::uint64_t start_;  // The end of the round before.
  std::size_t slot_;     // Where this round begins in a ring.
  std::uint64_t end_;    // The number of the slot after its last.
};

}  // namespace vb::coll
