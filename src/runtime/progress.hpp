// Waiting. None of this may be called with a channel's lock held.
#pragma once

#include <chrono>

#include "runtime/channel.hpp"

namespace vb::runtime {

// Polls the channels that no other thread is polling, and runs the hooks of hooks.hpp. Returns true if
// anything happened.
bool poll_elsewhere(const Channel& attended) noexcept;

// While one of these exists, application threads that wait also poll the service channel, which answers
// far sooner than waking the service thread would.
class ServiceUser {
 public:
  ServiceUser() { count.fetch_add(1, std::memory_order_relaxed); }
  ServiceUser(const ServiceUser&) = delete;
  ServiceUser& operator=(const ServiceUser&) = delete;
  ~ServiceUser() { count.fetch_sub(1, std::memory_order_relaxed); }
  static inline constinit std::atomic<int> count{0};
};
bool poll_service_channel();

// Polls `channel` unless another thread holds its lock.
[[gnu::always_inline]] inline bool try_poll(Channel& channel) {
  if (!channel.lock.try_lock()) return false;
  const bool progressed = channel.poll();
  channel.lock.unlock();
  return progressed;
}

// One round of progress on `channel`, and every so often on everything else.
[[gnu::always_inline]] inline bool progress(Channel& channel) {
  const std::uint32_t visit = channel.visits.load(std::memory_order_relaxed) + 1;
  channel.visits.store(visit, std::memory_order_relaxed);
  bool progressed = try_poll(channel);
  if (!progressed && ServiceUser::count.load(std::memory_order_relaxed) != 0)
    progressed = poll_service_channel();
  if (visit % 64 == 0) [[unlikely]]
    progressed |= poll_elsewhere(channel);
  return progressed;
}

// What ends a wait: a message, a completion or a task of the channel; or perhaps a store that wakes nobody,
// such as an RDMA write or another thread's.
enum class EndedBy : std::uint8_t { channel, any_store };

// What a thread does between fruitless polls. With a core to itself it spins, and offers the core now and
// then. If another thread wants the core, it yields at each poll, and after a millisecond sleeps.
class Backoff {
 public:
  explicit Backoff(EndedBy ended_by = EndedBy::any_store) : ended_by_(ended_by) {}
  void reset() { idle_polls_ = 0; }
  void idle(Channel& channel) {
    if (++idle_polls_ > free_spins) back_off(channel);
  }
  // Polls between two looks at the clock; none when ranks outnumber cores.
  static inline constinit std::uint32_t free_spins = 128;

 private:
  using Clock = std::chrono::steady_clock;
  void back_off(Channel& channel);
  void start_spinning();
  void sleep(Channel& channel, Clock::duration waited);

  std::uint64_t idle_polls_ = 0;
  const EndedBy ended_by_;
  // `back_off` sets these at its first call after a reset.
  Clock::time_point idle_since_;
  // A wake-up starts these anew too. It is no reset, since it may have been for a signal or a keepalive.
  bool shares_core_, may_sleep_long_;
  Clock::time_point since_, last_yield_;
  Clock::duration lost_;  // The time for which other threads have had the core.
};

// A bit for each channel, by its index.
using ChannelSet = std::uint64_t;
static_assert(max_channels <= 64);
bool progress(ChannelSet channels);
// One round on `channel` and on each of `others`.
[[gnu::always_inline]] inline bool progress(Channel& channel, ChannelSet others) {
  const bool progressed = progress(channel);
  return (others != 0 && progress(others)) || progressed;
}

// Makes progress until `done()`, which is called without the lock.
template <class Done>
void wait_until(Channel& channel, Done done, ChannelSet others = 0, EndedBy ended_by = EndedBy::any_store) {
  for (Backoff backoff(ended_by); !done();) {
    if (progress(channel, others)) {
      backoff.reset();
    } else {
      backoff.idle(channel);
    }
  }
}

// For calls that must not block: the application polled `channel` and found nothing. What it waits for may
// depend on another channel, so this polls those that no thread attends. True if anything happened there.
bool note_fruitless_test(Channel& channel);

// Makes the progress that is possible now, or until `done()`, and says whether it holds.
template <class Done>
bool test(Channel& channel, Done done, ChannelSet others = 0) {
  for (int round = 0; round < 256; ++round) {
    if (done()) return true;
    if (!progress(channel, others) && !note_fruitless_test(channel)) break;
  }
  return done();
}

}  // namespace vb::runtime
