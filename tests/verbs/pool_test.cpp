// The connection pool and the retry timer, in simulation. Neither needs a device.
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <queue>

#include "netmod/verbs/connection_pool.hpp"
#include "netmod/verbs/ud_cm.hpp"

namespace {

using namespace std::chrono_literals;
using namespace vb::netmod::verbs;

struct Fake final : Claim {
  bool grant() override { return granted = !on_grant || on_grant(); }
  void evict() override {
    evicted = true;
    if (on_evict) on_evict();
  }
  bool is_optional() const override { return optional; }
  bool established() const override { return ready; }
  bool closing() const override { return evicted; }
  std::uint64_t last_use() const override { return used; }

  bool granted = false, ready = false, evicted = false, optional = false;
  std::uint64_t used = 0;
  std::function<bool()> on_grant;
  std::function<void()> on_evict;
};

class Pool : public testing::Test {
 protected:
  void fill() {
    for (int i = 0; i < 4; ++i) {
      pool.call(claims[i]);
      pool.rebalance(now);
      ASSERT_TRUE(claims[i].ready = claims[i].granted);
      claims[i].used = pool.epoch;
    }
  }
  ConnectionPool pool{4};
  std::array<Fake, 12> claims;
  Clock::time_point now{1h};
};

TEST_F(Pool, TheLeastRecentlyUsedGoesFirst) {
  fill();
  claims[0].used = pool.epoch;
  pool.call(claims[4]);
  pool.rebalance(now);
  pool.rebalance(now);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(claims[i].evicted, i == 1) << i;
  EXPECT_FALSE(claims[4].granted);
  pool.remove(claims[1]);
  pool.rebalance(now);
  EXPECT_TRUE(claims[4].granted);
}

TEST_F(Pool, CallsLeaveHalfForAnswers) {
  for (int i = 0; i < 6; ++i) pool.call(claims[i]);
  pool.rebalance(now);
  EXPECT_EQ(pool.holders().size(), 2U);
  for (int i = 6; i < 11; ++i) pool.answer(claims[i]);
  pool.rebalance(now);
  EXPECT_TRUE(claims[6].granted && claims[7].granted && !claims[6].insists);
}

TEST_F(Pool, PeersThatKeepComingBackOvertakeNobody) {
  fill();
  for (int i = 4; i < 12; ++i) pool.answer(claims[i]);
  for (int next = 4; next < 12; ++next) {
    Fake& leaving = claims[next - 4];
    pool.remove(leaving);
    leaving.granted = false;
    pool.answer(leaving);
    pool.rebalance(now);
    EXPECT_TRUE(claims[next].granted && !leaving.granted) << next;
  }
}

TEST_F(Pool, AnOptionalConnectionEvictsOnlyOneThatHasLainUnused) {
  fill();
  for (int round = 0; round < 5; ++round) {
    EXPECT_FALSE(pool.offer(claims[4], now += 1s));
    for (int i = 0; i < 4; ++i) claims[i].used = pool.epoch;
  }
  EXPECT_FALSE(pool.offer(claims[4], now += 1s));
  for (const int i : {0, 1, 3}) claims[i].used = pool.epoch;
  EXPECT_TRUE(pool.offer(claims[4], now += 1s));
  pool.rebalance(now);
  EXPECT_TRUE(claims[2].evicted);
}

TEST_F(Pool, ARefusalLowersTheBound) {
  for (Fake& claim : claims) claim.on_grant = [this] { return pool.holders().size() < 3; };
  for (int i = 0; i < 4; ++i) {
    pool.call(claims[i]);
    pool.rebalance(now);
    claims[i].ready = claims[i].granted;
  }
  EXPECT_EQ(pool.bound(), 3U);
  EXPECT_TRUE(claims[0].evicted);
  EXPECT_EQ(pool.starved(now + 2s, 1s), &claims[3]);
  pool.remove(claims[0]);
  pool.rebalance(now);
  EXPECT_TRUE(claims[3].granted);
  EXPECT_EQ(pool.starved(now + 2s, 1s), nullptr);
}

TEST_F(Pool, ARefusedOptionalClaimIsOnlyForgotten) {
  claims[0].optional = true;
  claims[0].on_grant = [] { return false; };
  EXPECT_TRUE(pool.offer(claims[0], now));
  pool.rebalance(now);
  EXPECT_FALSE(pool.knows(claims[0]));
  EXPECT_EQ(pool.bound(), 4U);
}

// All callers start at once. The root has the real pool and the real receive queue's size, and the callers
// have the real timers. The root takes 5 us to answer a handshake and 1 ms to make a queue pair, and a
// connection closes 1 ms after its eviction.
TEST(Incast, AHundredThousandCallersOfOneRootGetThrough) {
  constexpr int count = 100'000;
  struct Caller {
    Fake claim;
    RetryTimer timer;
    bool done = false;
  };
  std::deque<Caller> callers(count);
  ConnectionPool pool(50);
  std::minstd_rand random(1);
  const Clock::time_point start{1h};
  Clock::time_point now = start, root_free_at = start;
  using Event = std::pair<Clock::time_point, int>;  // A caller's next try, or the end of connection ~number.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events;
  std::deque<Clock::time_point>
      queued;  // When the root will have handled each handshake in its receive queue.
  Clock::duration longest_silence{};
  int done = 0;
  for (int i = 0; i < count; ++i) {
    callers[i].claim.on_grant = [&, i] {
      root_free_at = std::max(root_free_at, now) + 1ms;
      ++done;
      return callers[i].done = callers[i].claim.ready = true;
    };
    callers[i].claim.on_evict = [&, i] { events.emplace(std::max(root_free_at, now) + 1ms, ~i); };
    events.emplace(start, i);
  }
  while (!events.empty()) {
    const int number = events.top().second;
    now = events.top().first;
    events.pop();
    if (number < 0) {
      pool.remove(callers[~number].claim);
      pool.rebalance(now);
      continue;
    }
    Caller& caller = callers[number];
    if (caller.done) continue;
    longest_silence = std::max(longest_silence, caller.timer.silence());
    caller.timer.start(now, random);
    while (!queued.empty() && queued.front() <= now) queued.pop_front();
    if (queued.size() < UdCm::sizes.receives) {
      queued.push_back(root_free_at = std::max(root_free_at, now) + 5us);
      if (!pool.knows(caller.claim)) {
        pool.answer(caller.claim);
        pool.rebalance(now);
      }
      caller.timer.postpone(now, random);
    }
    events.emplace(caller.timer.deadline(), number);
  }
  const auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  RecordProperty("seconds", std::to_string(seconds(root_free_at - start)));
  RecordProperty("longest_silence", std::to_string(seconds(longest_silence)));
  EXPECT_EQ(done, count);
  // Making the queue pairs alone takes 100 s.
  EXPECT_LT(seconds(root_free_at - start), 130);
  EXPECT_LT(seconds(longest_silence), 120) << "VERBENA_VERBS_CONNECT_TIMEOUT would end the job";
}

}  // namespace
