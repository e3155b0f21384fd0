// When to repeat a datagram that has had no answer.
#pragma once

#include <algorithm>
#include <chrono>
#include <random>

namespace vb::netmod::verbs {

using Clock = std::chrono::steady_clock;

// Each wait is as long as all before it, within limits, and varies by half at random. So ranks that begin
// together do not repeat together, and the load on a rank that many call falls until it can answer.
class RetryTimer {
 public:
  static constexpr std::chrono::milliseconds shortest{10}, longest{4000}, longest_after_busy{30000};

  Clock::time_point deadline() const { return deadline_; }
  // Call this at each try.
  void start(Clock::time_point now, std::minstd_rand& random) {
    waited_ += wait_;
    silence_ += wait_;
    schedule(now, longest, random);
  }
  // The peer has answered that it is busy. A longer wait leaves its receive queue to those who have not heard
  // from it, and does not count as silence.
  void postpone(Clock::time_point now, std::minstd_rand& random) {
    schedule(now, longest_after_busy, random);
    silence_ = -wait_;
  }
  // How long the peer has not answered, once the deadline has passed. It adds up the planned waits, so that a
  // stop of this process in a debugger does not cause a timeout.
  Clock::duration silence() const { return silence_ + wait_; }

 private:
  void schedule(Clock::time_point now, Clock::duration most, std::minstd_rand& random) {
    wait_ = std::clamp<Clock::duration>(waited_, shortest, most);
    deadline_ = now + wait_ / 2 + wait_ * (random() % 1024) / 1024;
  }

  Clock::time_point deadline_{};
  Clock::duration wait_{}, waited_{}, silence_{};
};

}  // namespace vb::netmod::verbs
