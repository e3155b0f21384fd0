#include "runtime/progress.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/counter.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"
#include "runtime/sleep.hpp"
#include "runtime/stuck.hpp"

namespace vb::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto spin_time = 20us;
constexpr auto yield_time = 1ms;
constexpr std::chrono::nanoseconds longest_sleep = 1ms;

Counter sleeps{Category::runtime, "wait_sleeps", "Times that a waiting thread went to sleep."};

// Whether no thread has polled the channel since this thread last asked.
bool unattended(const Channel& channel) {
  thread_local std::array<std::uint32_t, max_channels> last_seen{};
  const std::uint32_t visits = channel.visits.load(std::memory_order_relaxed);
  return std::exchange(last_seen[channel.index], visits) == visits;
}

bool poll_until_idle(Channel& channel) {
  int rounds = 0;
  while (rounds < 64 && try_poll(channel)) ++rounds;
  return rounds > 0;
}

// Checking whether a channel is attended takes a cache line from the thread that polls it. So the longer a
// channel has been attended, the more tests pass between two checks.
bool poll_after_test(const Channel& tested) {
  struct CheckState {
    std::uint8_t attended, to_skip;
  };
  thread_local std::array<CheckState, max_channels> checks{};
  bool progressed = false;
  for (unsigned index = 1; index <= channel_count(); ++index) {
    CheckState& at = checks[index];
    if (index == tested.index) continue;
    if (at.to_skip > 0) {
      --at.to_skip;
    } else if (unattended(channel(index))) {
      at.attended = 0;
      progressed |= poll_until_idle(channel(index));
    } else {
      at.to_skip = at.attended;
      if (at.attended < 64) ++at.attended;
    }
  }
  return progressed;
}

}  // namespace

bool progress(ChannelSet channels) {
  bool progressed = false;
  for (; channels != 0; channels &= channels - 1) progressed |= progress(channel(std::countr_zero(channels)));
  return progressed;
}

bool poll_elsewhere(const Channel& attended) noexcept try {
  bool progressed = ServiceUser::count.load(std::memory_order_relaxed) != 0 && poll_service_channel();
  for (unsigned index = 1; index <= channel_count(); ++index) {
    if (index != attended.index && unattended(channel(index))) progressed |= poll_until_idle(channel(index));
  }
  if (const auto hook = hooks.poll_generalized_requests.load(std::memory_order_acquire)) progressed |= hook();
  if (const auto hook = hooks.deliver_tool_events.load(std::memory_order_acquire)) hook();
  return progressed;
} catch (...) {
  abort_for_exception();
}

namespace {

// A thread that does nothing but unsuccessful tests counts as waiting, for the report of a stuck job.
void watch_tests(const Channel& channel, std::uint32_t tests) {
  thread_local std::uint32_t other_polls = 0;
  thread_local std::chrono::steady_clock::time_point since;
  const auto now = std::chrono::steady_clock::now();
  const std::uint32_t others = channel.visits.load(std::memory_order_relaxed) - tests;
  if (std::exchange(other_polls, others) != others || since == decltype(since){}) since = now;
  report_if_stuck(since, now);
}

}  // namespace

void Backoff::back_off(Channel& channel) {
  // Only the service thread may arm its channel: after a disarm from here, no message would wake it.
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
  bool progressed = false;
  try {
    report_if_stuck(since_, now);
    std::vector<int> descriptors;
    {
      const Guard guard = channel.guard();
      channel.arm(descriptors);
      progressed = channel.poll();
    }
    // The timeout is a sixteenth of the wait so far, which bounds the delay for events that wake no
    // descriptor.
    if (!progressed) {
      sleeps.add();
      progressed = !sleep_on(descriptors, std::min(waited / 16, longest_sleep)).empty();
    }
  } catch (const std::bad_alloc&) {
    sched_yield();  // The wait must go on, and can do so without sleeping.
  }
  const Guard guard = channel.guard();
  channel.disarm();
  if (progressed) reset();
}

bool note_fruitless_test(Channel& channel) {
  if (poll_after_test(channel)) return true;
  // Unlike a wait, the application may have work of its own, so it keeps the core unless others want it.
  thread_local std::uint32_t tests = 0;
  if (++tests % 256 != 0 && !oversubscribed()) return false;
  watch_tests(channel, tests);
  poll_elsewhere(channel);
  sched_yield();
  return false;
}

}  // namespace vb::runtime
