#include "io/worker.hpp"

#include "base/thread.hpp"

namespace vb::io {

Worker::~Worker() {
  if (!thread_) return;
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  changed_.notify_one();
  pthread_join(*thread_, nullptr);
}

void Worker::post(std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    if (!thread_) {
      thread_ = start_thread("verbena-io", [this] { work(); });
      // Under this policy a thread that wakes does not preempt the application, whose core it shares.
      const sched_param no_priority{};
      pthread_setschedparam(*thread_, SCHED_BATCH, &no_priority);
    }
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
}

bool Worker::is_idle() {
  const std::lock_guard lock(mutex_);
  return jobs_.empty();
}

void Worker::work() {
  for (std::unique_lock lock(mutex_);; jobs_.pop_front()) {
    changed_.wait(lock, [&] { return ending_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()>& job = jobs_.front();
    lock.unlock();
    job();
    lock.lock();
  }
}

}  // namespace vb::io
