#include "runtime/stuck.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <unistd.h>

#include <csignal>
#include <span>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "runtime/hooks.hpp"

namespace vb::runtime {
namespace {

using Clock = std::chrono::steady_clock;

IntegerSetting stuck_after{
    Category::runtime,
    "stuck_after",
    0,
    {0, 1'000'000},
    "Seconds after which a call in which nothing happens prints what it waits for; 0 for never.",
    Change::any_time};
ChoiceSetting stuck_signal{
    Category::runtime,
    "stuck_signal",
    {"usr2", "usr1", "quit", "none"},
    "The signal on which each rank prints what it waits for, unless the program handles or "
    "ignores it."};
constexpr std::array signals{SIGUSR2, SIGUSR1, SIGQUIT, 0};

// A waiting thread notices a signal within a quarter of a second. The rest is for a crowded machine.
constexpr std::chrono::seconds notice_time{1};
constexpr std::chrono::seconds long_wait{3};
constinit std::atomic<Clock::time_point> last_wait{}, last_signal{};
constinit std::string_view not_waiting;

void on_signal(int /*signal*/) {
  const int saved = errno;
  const Clock::time_point now = Clock::now();
  last_signal = now;
  if (now - last_wait.load() > notice_time) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, not_waiting.data(), not_waiting.size());
  }
  errno = saved;
}

// The name comes from a backtrace, so that no MPI call pays for recording it.
std::string_view current_call() {
  std::array<void*, 64> frames{};
  for (void* frame :
       std::span(frames).first(static_cast<std::size_t>(backtrace(frames.data(), frames.size())))) {
    Dl_info found{};
    if (dladdr(frame, &found) == 0 || found.dli_sname == nullptr) continue;
    std::string_view name = found.dli_sname;
    if (name.starts_with("PMPI")) name.remove_prefix(1);
    if (name.starts_with("MPI")) return name;
  }
  return "MPI";
}

}  // namespace

void catch_stuck_signal() {
  const int signal = signals[stuck_signal.index()];
  struct sigaction action {};
  if (signal == 0 || sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  static const std::string& line =
      *new std::string(fmt::format("Verbena rank {}: is not waiting in an MPI call\n", reporter.rank));
  not_waiting = line;
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

void report_if_stuck(Clock::time_point since, Clock::time_point now) {
  thread_local Clock::time_point answered_signal;
  thread_local Clock::time_point reported_wait, checked_wait;
  // It is updated seldom, so that threads which test in a loop do not contend for its cache line.
  if (now - last_wait.load(std::memory_order_relaxed) > std::chrono::milliseconds(10)) last_wait = now;
  if (now - since >= long_wait && std::exchange(checked_wait, since) != since) hooks.after_long_wait();
  const Clock::time_point signalled = last_signal.load(std::memory_order_relaxed);
  const bool asked = std::exchange(answered_signal, signalled) != signalled &&
                     (since <= signalled || now - signalled < notice_time);
  const std::chrono::seconds limit{stuck_after.get()};
  const bool overdue =
      limit.count() != 0 && now - since >= limit && std::exchange(reported_wait, since) != since;
  if (!asked && !overdue) return;
  print_line(fmt::format("has waited {:.1f} s in {}{}", std::chrono::duration<double>(now - since).count(),
                         current_call(), hooks.describe_wait()));
}

}  // namespace vb::runtime
