#include "runtime/progress.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/counter.hpp"
#include "base/setting.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"
#include "runtime/sleep.hpp"
#include "runtime/stuck.hpp"

namespace vb::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto between_yields = 20us;
constexpr std::chrono::nanoseconds least_lost = 5us;  // A yield that takes longer has let another thread run.
constexpr auto before_sleep = 1ms;
constexpr std::chrono::nanoseconds timed_sleep = 1ms;
constexpr auto longest_sleep = 250ms;  // So that a stuck job is still reported.

enum Sleep : std::size_t { on_shared_core, on_any_core, on_no_core };
ChoiceSetting wait_sleep{Category::runtime,
                         "wait_sleep",
                         {"auto", "on", "off"},
                         "Whether a thread that has waited for a millisecond sleeps. With auto it does only "
                         "if other threads want its core.",
                         Change::any_time};

Counter sleeps{Category::runtime, "wait_sleeps", "Times that a waiting thread went to sleep."};
Counter timeouts{
    Category::runtime, "wait_timeouts",
    "Sleeps that nothing ended for a quarter of a second, though a message or a collective would have."};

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

constinit thread_local std::uint32_t tests_until_yield = 1;

// Unlike a wait, the application may have work of its own, so it offers the core only now and then. If ranks
// outnumber cores, it does so at every test for as long as another thread takes it.
[[gnu::noinline]] void yield_between_tests(Channel& channel) {
  constexpr std::uint32_t most_between = 512;
  thread_local std::uint32_t tests = 0, between = 1;
  watch_tests(channel, tests += between);
  poll_elsewhere(channel);
  const auto start = std::chrono::steady_clock::now();
  sched_yield();
  const bool is_wanted = oversubscribed() && std::chrono::steady_clock::now() - start > least_lost / 2;
  tests_until_yield = between = is_wanted ? 1 : std::min(2 * between, most_between);
}

}  // namespace

void Backoff::start_spinning() {
  since_ = last_yield_ = Clock::now();
  lost_ = {};
  may_sleep_long_ = false;
  shares_core_ = free_spins == 0;
}

void Backoff::back_off(Channel& channel) {
  // Only the service thread may arm its channel: after a disarm from here, no message would wake it.
  if (channel.index == Channel::service_index) return back_off(runtime::channel(1));
  if (idle_polls_ == free_spins + 1) {
    start_spinning();
    idle_since_ = since_;
  }
  if (!shares_core_ && idle_polls_ % 32 != 0) return cpu_relax();
  const Clock::time_point now = Clock::now();
  if (!shares_core_ && now - last_yield_ < between_yields) return;
  if (poll_elsewhere(channel)) return reset();
  const Clock::duration waited = now - since_;
  if (waited >= before_sleep) {
    try {
      report_if_stuck(idle_since_, now);
      if (wait_sleep.index() == on_any_core || (shares_core_ && wait_sleep.index() != on_no_core))
        return sleep(channel, waited);
    } catch (const std::bad_alloc&) {
      // The wait must go on, and can do so without sleeping.
    }
  }
  sched_yield();
  if (free_spins == 0) return;
  last_yield_ = Clock::now();
  if (last_yield_ - now > least_lost) lost_ += last_yield_ - now;
  shares_core_ = 3 * lost_ > last_yield_ - since_;
}

void Backoff::sleep(Channel& channel, Clock::duration waited) {
  struct Disarm {
    Channel& channel;
    ~Disarm() {
      const Guard guard = channel.guard();
      channel.disarm();
    }
  } const disarm{channel};
  std::vector<int> descriptors;
  bool is_woken = true;
  const auto finds_nothing = [&] {
    const Guard guard = channel.guard();
    if (descriptors.empty()) channel.arm(descriptors);
    const bool progressed = channel.poll();
    is_woken &= channel.is_woken_for_all();
    return !progressed;
  };
  const auto times_out = [&](std::chrono::nanoseconds limit) {
    sleeps.add();
    return sleep_on(descriptors, limit).empty();
  };
  // The first sleep is short in any case, because a neighbour has no fence between its store and its look at
  // the doorbell. Its timeout is a sixteenth of the wait so far, which bounds the delay for what wakes
  // nobody.
  if (!finds_nothing()) return reset();
  if (!times_out(std::min(waited / 16, timed_sleep))) return start_spinning();
  const bool needs_other_polls = threaded() || channel_count() > 1 || ServiceUser::count.load() != 0 ||
                                 hooks.poll_generalized_requests.load() != nullptr ||
                                 hooks.deliver_tool_events.load() != nullptr;
  // What needed those polls may have ended the wait just now, so the caller must look once more in between.
  const bool may_sleep_long = ended_by_ == EndedBy::channel && !needs_other_polls;
  if (!std::exchange(may_sleep_long_, may_sleep_long) || !may_sleep_long) return;
  if (!finds_nothing()) return reset();
  if (is_woken) times_out(longest_sleep) ? timeouts.add() : start_spinning();
}

bool note_fruitless_test(Channel& channel) {
  if (channel_count() > 1 && poll_after_test(channel)) return true;
  if (--tests_until_yield == 0) [[unlikely]]
    yield_between_tests(channel);
  return false;
}

}  // namespace vb::runtime
