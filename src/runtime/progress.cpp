#include "runtime/progress.hpp"

#include <algorithm>
#include <array>

#include "base/counter.hpp"
#include "runtime/runtime.hpp"
#include "runtime/sleep.hpp"
#include "runtime/stuck.hpp"

namespace vb::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto spin_time = 20us;
constexpr auto yield_time = 1ms;
constexpr std::chrono::nanoseconds longest_sleep = 1ms;

Counter sleeps{"wait_sleeps", "Times that a waiting thread went to sleep."};

}  // namespace

bool poll_elsewhere(const Channel& attended) {
  thread_local std::array<std::uint32_t, max_channels> last_seen{};
  bool progressed = ServiceUser::count.load(std::memory_order_relaxed) != 0 && poll_service_channel();
  for (unsigned index = 1; index <= channel_count(); ++index) {
    Channel& other = channel(index);
    if (&other == &attended) continue;
    const std::uint32_t visits = other.visits.load(std::memory_order_relaxed);
    if (std::exchange(last_seen[index], visits) != visits) continue;
    for (int round = 0; round < 64 && try_poll(other); ++round) progressed = true;
  }
  if (const auto hook = progress_hook.load(std::memory_order_acquire)) progressed |= hook();
  if (const auto hook = tool_hook.load(std::memory_order_acquire)) hook();
  return progressed;
}

namespace {

// A thread whose last polls were all fruitless tests is waiting too.
void watch_tests(const Channel& channel, std::uint32_t tests) {
  thread_local std::uint32_t other_polls = 0;
  thread_local std::chrono::steady_clock::time_point since;
  const auto now = std::chrono::steady_clock::now();
  const std::uint32_t others = channel.visits.load(std::memory_order_relaxed) - tests;
  if (std::exchange(other_polls, others) != others || since == decltype(since){}) since = now;
  report_if_stuck(since, now);
}

}  // namespace

void Patience::back_off(Channel& channel) {
  // Only the service thread may arm its channel: a disarm from here would leave it asleep and deaf.
  if (channel.index == Channel::service_index) return back_off(runtime::channel(1));
  const auto now = std::chrono::steady_clock::now();
  if (idle_polls_ == free_spins + 1) since_ = now;
  const auto waited = now - since_;
  if (free_spins != 0 && waited < spin_time) return cpu_relax();
  if (poll_elsewhere(channel)) return reset();
  if (waited < yield_time) {
    sched_yield();
    return;
  }
  report_if_stuck(since_, now);
  std::vector<int> descriptors;
  bool progressed = false;
  {
    const Guard guard = channel.guard();
    channel.arm(descriptors);
    progressed = channel.poll();
  }
  // What no descriptor announces is then seen late by a small part of the wait.
  if (!progressed) {
    sleeps.add();
    progressed = !sleep_on(descriptors, std::min(waited / 16, longest_sleep)).empty();
  }
  const Guard guard = channel.guard();
  channel.disarm();
  if (progressed) reset();
}

void note_fruitless_test(Channel& channel) {
  // Unlike a wait, the application may have work of its own, so it keeps the core unless others want it.
  thread_local std::uint32_t tests = 0;
  if (++tests % 256 != 0 && !oversubscribed()) return;
  watch_tests(channel, tests);
  poll_elsewhere(channel);
  sched_yield();
}

}  // namespace vb::runtime
