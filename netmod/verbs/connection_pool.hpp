// Shares a bounded number of RC queue pairs among a process's channels, rails and peers. It only decides who
// gets one and who must give one up; the connector acts on that.
//
// Two ranks that each hold their last queue pair while they wait for the other's would deadlock. So at most
// half of the bound goes to calls that wait for a peer to make room. The other half is either free, in a
// handshake that waits for nothing, or established and so able to be closed.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "netmod/verbs/retry_timer.hpp"

namespace vb::netmod::verbs {

// One endpoint's claim on a queue pair.
class Claim {
 public:
  // Makes the queue pair and starts its handshake. Returns false if the adapter refuses.
  virtual bool grant() = 0;
  // Starts to close the connection, which ends with ConnectionPool::remove.
  virtual void evict() = 0;
  // Whether nobody waits for it. If the adapter refuses such a claim, the pool only forgets it.
  virtual bool is_optional() const = 0;
  virtual bool established() const = 0;
  // Only for an established connection.
  virtual bool closing() const = 0;
  virtual std::uint64_t last_use() const = 0;  // The pool's `epoch` at that time.

  bool insists = false;  // It was granted as a call that may wait for the peer.
  Hook<Claim> hook;

 protected:
  ~Claim() = default;

 private:
  friend class ConnectionPool;
  enum class Place : std::uint8_t { none, calls, answers, holders } place_ = Place::none;
};

// Everything but reading `epoch` needs `mutex`.
class ConnectionPool {
 public:
  static constexpr std::uint32_t least_bound = 2;
  explicit ConnectionPool(std::uint32_t bound) : bound_(bound) {}

  std::uint32_t bound() const { return bound_; }
  const std::vector<Claim*>& holders() const { return holders_; }
  bool knows(const Claim& claim) const { return claim.place_ != Claim::Place::none; }

  // These three only queue the claim, and `rebalance` must follow. The first is for a post that cannot go on
  // without a connection, and the second for a peer that says the same. Every such peer gets a place, in the
  // order of arrival. If some had to try again, ranks that poll a lock could keep its holder out for ever.
  void call(Claim& claim);
  void answer(Claim& claim);
  // For a connection that would only add speed. It is refused unless a queue pair is free, or has lain
  // unused.
  bool offer(Claim& claim, Clock::time_point now);
  void remove(Claim& claim);
  // Grants what is free, and evicts the least recently used connections for those that still wait.
  void rebalance(Clock::time_point now);
  // True once a refusal has lowered the bound so far that a call must give its queue pair back.
  bool has_too_many_calls() const { return waiting_calls() > bound_ / 2; }
  // After the adapter has refused, when `rebalance` should be called again.
  Clock::time_point retry_at() const { return refused_ ? retry_at_ : Clock::time_point::max(); }
  // A claim that waits, if the adapter has refused every queue pair for that long.
  Claim* starved(Clock::time_point now, Clock::duration limit) const;

  std::mutex mutex;
  // Rises with every decision, so that a connection can note the time of its use with one load.
  std::atomic<std::uint64_t> epoch{1};

 private:
  void move(Claim& claim, Claim::Place place);
  std::size_t free() const { return refused_ ? 0 : bound_ - holders_.size(); }
  std::size_t waiting_calls() const;
  std::size_t calls_that_may_start() const;
  Claim* least_recently_used() const;
  void advance_epoch(Clock::time_point now);

  std::uint32_t bound_;
  std::vector<Claim*> holders_;
  List<Claim> calls_, answers_;
  std::size_t call_count_ = 0, answer_count_ = 0;
  bool call_is_next_ = false;  // The two queues take turns.
  bool refused_ = false;
  Clock::time_point retry_at_{}, refused_since_{};
  // A connection whose last use is below `stale_below_` has lain unused for a while. `next_stale_below_` was
  // the epoch at `sampled_at_`.
  std::uint64_t stale_below_ = 0, next_stale_below_ = 0;
  Clock::time_point sampled_at_{};
};

}  // namespace vb::netmod::verbs
