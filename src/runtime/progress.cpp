#include "runtime/progress.hpp"

#include <algorithm>
#include <array>

#include "base/counter.hpp"
#include "runtime/runtime.hpp"
#include "runtime/sleep.hpp"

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
  return progressed;
}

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
  thread_local unsigned tests = 0;
  if (!oversubscribed() && ++tests % 256 != 0) return;
  poll_elsewhere(channel);
  sched_yield();
}

}  // namespace vb::runtime
