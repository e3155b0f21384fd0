// When a rank reports what it waits for: on a signal, or after a set time.
#pragma once

#include <chrono>
#include <string>

namespace vb::runtime {

// Installs a handler for VERBENA_STUCK_SIGNAL, unless the application handles or ignores that signal.
void catch_stuck_signal();

// Called again and again by a thread that has seen nothing happen `since`. It must hold no lock.
void report_if_stuck(std::chrono::steady_clock::time_point since, std::chrono::steady_clock::time_point now);

}  // namespace vb::runtime
