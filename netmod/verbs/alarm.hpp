// A timer that makes a descriptor readable at the earliest of the times that it was given.
#pragma once

#include <sys/timerfd.h>
#include <unistd.h>

#include "netmod/verbs/owners.hpp"
#include "netmod/verbs/retry_timer.hpp"

namespace vb::netmod::verbs {

class Alarm {
 public:
  int descriptor() const { return timer_.get(); }
  // It makes no system call if the alarm is already set for that time or sooner.
  void set(Clock::time_point deadline) {
    if (deadline >= deadline_) return;
    deadline_ = deadline;
    const auto time = std::chrono::nanoseconds(deadline.time_since_epoch()).count();
    const itimerspec once{{}, {time / 1'000'000'000, time % 1'000'000'000}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &once, nullptr);
  }
  // From any thread: makes the descriptor unreadable again.
  void silence() const {
    std::uint64_t expirations = 0;
    std::ignore = read(timer_.get(), &expirations, sizeof expirations);
  }
  // Forgets a deadline that has passed. The caller must then set again all that it still waits for.
  void expire(Clock::time_point now) {
    if (now >= deadline_) deadline_ = Clock::time_point::max();
  }

 private:
  const Descriptor timer_ =
      own(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create");
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace vb::netmod::verbs
