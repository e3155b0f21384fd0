#include "netmod/verbs/connection_pool.hpp"

#include <utility>

#include "base/assert.hpp"
#include "base/log.hpp"

namespace vb::netmod::verbs {
namespace {

constexpr std::chrono::milliseconds stale_after{100}, pause_after_refusal{50};

}  // namespace

void ConnectionPool::move(Claim& claim, Claim::Place place) {
  using enum Claim::Place;
  if (claim.place_ == calls) calls_.remove(claim), --call_count_;
  if (claim.place_ == answers) answers_.remove(claim), --answer_count_;
  if (claim.place_ == holders) std::erase(holders_, &claim);
  claim.place_ = place;
  if (place == calls) calls_.push_back(claim), ++call_count_;
  if (place == answers) answers_.push_back(claim), ++answer_count_;
  if (place == holders) holders_.push_back(&claim);
  VB_ASSERT(holders_.size() <= bound_);
}

void ConnectionPool::call(Claim& claim) {
  if (!knows(claim)) move(claim, Claim::Place::calls);
}

void ConnectionPool::answer(Claim& claim) {
  VB_ASSERT(claim.place_ != Claim::Place::holders);
  if (claim.place_ != Claim::Place::answers) move(claim, Claim::Place::answers);
}

bool ConnectionPool::offer(Claim& claim, Clock::time_point now) {
  advance_epoch(now);
  if (answer_count_ != 0) return false;
  const Claim* victim = free() == 0 ? least_recently_used() : nullptr;
  if (free() == 0 && (call_count_ != 0 || victim == nullptr || victim->last_use() >= stale_below_))
    return false;
  answer(claim);
  return true;
}

void ConnectionPool::remove(Claim& claim) {
  if (claim.place_ == Claim::Place::holders) refused_ = false;
  move(claim, Claim::Place::none);
}

std::size_t ConnectionPool::waiting_calls() const {
  return std::ranges::count_if(holders_,
                               [](const Claim* each) { return each->insists && !each->established(); });
}

std::size_t ConnectionPool::calls_that_may_start() const {
  return std::min(call_count_, bound_ / 2 - std::min<std::size_t>(waiting_calls(), bound_ / 2));
}

Claim* ConnectionPool::least_recently_used() const {
  Claim* oldest = nullptr;
  for (Claim* each : holders_) {
    if (each->established() && !each->closing() &&
        (oldest == nullptr || each->last_use() < oldest->last_use()))
      oldest = each;
  }
  return oldest;
}

void ConnectionPool::advance_epoch(Clock::time_point now) {
  const std::uint64_t next = ++epoch;
  if (now - sampled_at_ < stale_after) return;
  stale_below_ = std::exchange(next_stale_below_, next);
  sampled_at_ = now;
}

void ConnectionPool::rebalance(Clock::time_point now) {
  if (now >= retry_at_) refused_ = false;
  if (call_count_ + answer_count_ == 0) {
    refused_ = false;
    refused_since_ = {};
    return;
  }
  advance_epoch(now);
  while (free() != 0) {
    const bool calls = calls_that_may_start() != 0 && (answer_count_ == 0 || call_is_next_);
    Claim* next = calls ? calls_.front() : answers_.front();
    if (next == nullptr) return;
    next->insists = calls;
    call_is_next_ = !calls;
    if (next->grant()) {
      move(*next, Claim::Place::holders);
      refused_since_ = {};
      continue;
    }
    if (next->is_optional()) {
      move(*next, Claim::Place::none);
      continue;
    }
    bound_ = std::max<std::uint32_t>(holders_.size(), least_bound);
    VB_LOG(connect, "a queue pair was refused with {} in use, so the bound is now {}", holders_.size(),
           bound_);
    refused_ = true;
    retry_at_ = now + pause_after_refusal;
    if (refused_since_ == Clock::time_point{}) refused_since_ = now;
  }
  std::size_t closing = std::ranges::count_if(
      holders_, [](const Claim* each) { return each->established() && each->closing(); });
  for (const std::size_t wanted = answer_count_ + calls_that_may_start(); closing < wanted; ++closing) {
    Claim* victim = least_recently_used();
    if (victim == nullptr) break;
    victim->evict();
  }
}

Claim* ConnectionPool::starved(Clock::time_point now, Clock::duration limit) const {
  if (!refused_ || now - refused_since_ < limit) return nullptr;
  return call_count_ != 0 ? calls_.front() : answers_.front();
}

}  // namespace vb::netmod::verbs
