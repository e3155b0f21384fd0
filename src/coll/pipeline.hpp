// Tasks of one call that run side by side.
#pragma once

#include "coll/algorithms.hpp"

namespace vb::coll {

// Two of its tasks must not exchange messages with the same rank under the same tag, nor use the same
// segment.
class TaskGroup final : Task::Observer {
 public:
  explicit TaskGroup(const Team& team) : running_(*team.call->channel) {}
  void start(Task task) {
    ++running_.pending;
    std::move(task).start(this);
  }
  // Must come before the destructor. It waits for all, and then throws what the first to fail has thrown.
  Task join() {
    co_await running_;
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void task_ended(std::exception_ptr error) override {
    if (!error_) error_ = std::move(error);
    running_.finish();
  }

  pt2pt::Batch running_;
  std::exception_ptr error_;
};

inline constexpr auto no_stage = [](int /*segment*/) { return nothing(); };

// Takes each of the plan's segments through three stages, which are functions from its number to a task.
// While one segment is in the middle stage, the next goes through the first and then the one before through
// the last.
Task pipeline(const Team& team, auto first, auto middle, auto last) {
  const int segments = team.plan.segments;
  const auto around = [&](int segment) -> Task {
    if (segment + 1 < segments) co_await first(segment + 1);
    if (segment > 0) co_await last(segment - 1);
  };
  co_await first(0);
  if (segments == 1) co_await middle(0);
  for (int segment = 0; segments > 1 && segment < segments; ++segment) {
    TaskGroup both(team);
    both.start(middle(segment));
    both.start(around(segment));
    co_await both.join();
  }
  co_await last(segments - 1);
}

}  // namespace vb::coll
