#include "runtime/stuck.hpp"

#include <unistd.h>

#include <csignal>
#include <optional>
#include <thread>

#include "base/backtrace.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/thread.hpp"
#include "runtime/hooks.hpp"

namespace vb::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// The closing fence reads it at exit, when a program that is linked statically has destroyed its objects.
IntegerSetting& stuck_after = *new IntegerSetting{
    Category::runtime,
    "stuck_after",
    0,
    {0, 1'000'000},
    "Seconds after which a call in which nothing happens prints what it waits for; 0 for never.",
    Change::any_time};
IntegerSetting stuck_at{
    Category::runtime,
    "stuck_at",
    0,
    {0, std::int64_t{1} << 43},
    "The time, in milliseconds since 1970, at which each rank prints what it waits for; 0 "
    "for never. mpiexec sets it for --timeout."};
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

// If no thread will answer, the stack still shows a call that blocks in the kernel or is too busy to idle.
void on_signal(int /*signal*/) {
  const int saved = errno;
  const Clock::time_point now = Clock::now();
  last_signal = now;
  if (now - last_wait.load() > notice_time) {
    const char* call = Backtrace().mpi_call();
    call != nullptr ? print_line_safely("is in %s", call)
                    : print_line_safely("is not waiting in an MPI call");
  }
  errno = saved;
}

// Nothing if there is no such signal.
std::optional<void (*)(int)> handler_of(int signal) {
  struct sigaction action {};
  return sigaction(signal, nullptr, &action) == 0 ? std::optional(action.sa_handler) : std::nullopt;
}

// Threads that wait can answer without the signal, which must not reach a handler of the program's.
void report_at_set_time() {
  std::this_thread::sleep_until(
      std::chrono::system_clock::time_point(std::chrono::milliseconds(stuck_at.get())));
  const int signal = signals[stuck_signal.index()];
  if (handler_of(signal) == on_signal) {
    kill(getpid(), signal);
  } else {
    last_signal = Clock::now();
  }
}

void print_wait(Clock::duration time, const Backtrace& stack, std::string_view details) {
  const char* call = stack.mpi_call();
  print_line(fmt::format("has waited {:.1f} s in {}{}", std::chrono::duration<double>(time).count(),
                         call != nullptr ? call : "MPI", details));
}

}  // namespace

void catch_stuck_signal() {
  if (const int signal = signals[stuck_signal.index()]; handler_of(signal) == SIG_DFL) {
    struct sigaction action {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  if (stuck_at.get() != 0) pthread_detach(start_thread("verbena-stuck", report_at_set_time));
}

BlockingWait::BlockingWait(const char* what) {
  const std::chrono::seconds limit{stuck_after.get()};
  if (limit.count() == 0) return;
  ended_ = std::make_unique<std::promise<void>>();
  watcher_ = start_thread("verbena-stuck", [=, ended = ended_->get_future().share(), stack = Backtrace()] {
    if (ended.wait_for(limit) == std::future_status::timeout)
      print_wait(limit, stack, fmt::format(", for {}", what));
  });
}

BlockingWait::~BlockingWait() {
  if (!ended_) return;
  ended_->set_value();
  pthread_join(watcher_, nullptr);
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
  print_wait(now - since, Backtrace(), hooks.describe_wait());
}

}  // namespace vb::runtime
