// A thread that runs jobs in the order in which they were given. It starts with the first.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>

namespace vb::io {

class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();  // It waits for the jobs.

  // The job must not throw. This throws if there can be no thread.
  void post(std::function<void()> job);
  bool is_idle();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;  // The first stays here while it runs.
  std::optional<pthread_t> thread_;
  bool ending_ = false;
};

}  // namespace vb::io
