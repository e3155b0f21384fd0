// When a rank reports what it waits for: on a signal, or after a set time.
#pragma once

#include <pthread.h>

#include <chrono>
#include <future>
#include <memory>

namespace vb::runtime {

// Installs a handler for VERBENA_STUCK_SIGNAL, unless the application handles or ignores that signal, and
// starts the wait for VERBENA_STUCK_AT.
void catch_stuck_signal();

// A scope in which the thread may block in the kernel for `what`, and so cannot call `report_if_stuck`. Under
// VERBENA_STUCK_AFTER, another thread reports for it.
class BlockingWait {
 public:
  explicit BlockingWait(const char* what);
  BlockingWait(const BlockingWait&) = delete;
  BlockingWait& operator=(const BlockingWait&) = delete;
  ~BlockingWait();

 private:
  std::unique_ptr<std::promise<void>> ended_;
  pthread_t watcher_{};
};

// Called again and again by a thread that has seen nothing happen `since`. It must hold no lock.
void report_if_stuck(std::chrono::steady_clock::time_point since, std::chrono::steady_clock::time_point now);

}  // namespace vb::runtime
