// What an origin remembers of its operations on one target, to know when it needs a fence or a flush.
// netmod::Rdma defines the order: anything may overtake a get or an atomic, and nothing overtakes the rest.
// Accumulates trust that less. With adaptive routing, an adapter may place two writes in either order.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "netmod/netmod.hpp"

namespace vb::rma {

// Kinds of NIC atomics. Each kind includes those before it.
enum class Atomics : std::uint8_t {
  none,
  nonfetching_sums,  // These commute and return nothing, so nobody can observe their order.
  any,
};

// Used under the guard of the target's channel. `atomics_` and `reading_` cover all that may be in flight,
// and are cleared together when nothing is. An atomic counts as a read, so `atomics_` implies `reading_`.
class Ordering {
 public:
  // `ordered` is the window's: whether its accumulates have to keep their order.
  explicit Ordering(const std::atomic<bool>& ordered) : ordered_(ordered) {}

  // Whether an accumulate that begins with an atomic of this kind has to be fenced from earlier ones.
  bool accumulate_needs_fence(Atomics kind) const {
    return atomics_in_flight() && in_flight_with(kind) == Atomics::any &&
           ordered_.load(std::memory_order_relaxed);
  }
  bool atomics_in_flight() const {
    VB_ASSERT(atomics_ == Atomics::none || reading_);
    return atomics_ != Atomics::none;
  }
  // This leaves out the writes under the accumulate lock, which the next holder cannot overtake.
  bool accumulates_in_flight() const { return atomics_in_flight() || written_high_ != 0; }
  bool reads_in_flight() const { return reading_; }

  // Whether an RDMA write, or a handler's request, has no later operation whose answer will confirm it.
  bool has_unconfirmed_write() const { return unconfirmed_write_; }
  bool has_unconfirmed_request() const { return unconfirmed_request_; }
  bool needs_flush() const { return unconfirmed_write_ || unconfirmed_request_; }

  // Whether an accumulate that writes these addresses could be placed before an earlier one that did.
  bool replace_needs_flush(std::uint64_t low, std::uint64_t high) const {
    return low < written_high_ && written_low_ < high && ordered_.load(std::memory_order_relaxed);
  }
  // For an accumulate's writes. If it was `flushed`, nothing later can overtake the writes before it.
  void record_accumulate_write(std::uint64_t low, std::uint64_t high, bool flushed) {
    const bool alone = flushed || written_high_ == 0;
    written_low_ = alone ? low : std::min(low, written_low_);
    written_high_ = alone ? high : std::max(high, written_high_);
  }

  // Each of these three records the result of a post to the NIC, and returns it.
  netmod::Post record_write(netmod::Post result) {
    if (result != netmod::Post::retry) unconfirmed_write_ = true;
    return result;
  }
  // A get or an atomic cannot overtake a write, so its answer serves as a flush.
  netmod::Post record_read(netmod::Post result) {
    if (result != netmod::Post::retry) unconfirmed_write_ = false;
    if (result == netmod::Post::posted) reading_ = true;
    return result;
  }
  // For an accumulate's atomic. If it was `fenced`, nothing later can overtake the atomics before it.
  netmod::Post record_atomic(netmod::Post result, Atomics kind, bool fenced) {
    if (result == netmod::Post::posted) atomics_ = fenced ? kind : in_flight_with(kind);
    return record_read(result);
  }
  // Messages share one order with RDMA writes, so a reply confirms both.
  void record_request(bool wants_reply) {
    unconfirmed_request_ = !wants_reply;
    if (wants_reply) unconfirmed_write_ = false;
  }
  // For requests that went through the target's twin, whose replies say nothing about writes.
  void record_confirmation() { unconfirmed_request_ = false; }
  // Every operation that will be answered has been.
  void record_drained() {
    atomics_ = Atomics::none;
    reading_ = false;
    if (!unconfirmed_write_) written_high_ = 0;
  }

 private:
  // The first test lets the compiler drop the rest where `kind` is a constant, as on the quick path.
  Atomics in_flight_with(Atomics kind) const {
    return kind == Atomics::any ? kind : std::max(kind, atomics_);
  }

  const std::atomic<bool>& ordered_;
  // The addresses between which accumulates' writes may not have been placed yet. None if the second is 0.
  std::uint64_t written_low_ = 0, written_high_ = 0;
  Atomics atomics_ = Atomics::none;
  bool reading_ = false;
  bool unconfirmed_write_ = false, unconfirmed_request_ = false;
};

}  // namespace vb::rma
