// The failure detector's protocol on a simulated network, whose messages take no time.
#include "runtime/fault/overlay.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <numeric>

namespace {

using namespace std::chrono_literals;
using vb::runtime::Notice;
using vb::runtime::Overlay;
using vb::runtime::ProcessName;

constexpr Overlay::Clock::duration timeout = 16s, tick = 1s;

class Cluster {
 public:
  struct Rank final : Overlay::Network {
    Rank(Cluster& cluster, std::uint32_t number, std::uint32_t size, std::vector<std::uint32_t> neighbours)
        : cluster(cluster), name{1, number}, overlay(*this, name, size, std::move(neighbours), timeout) {}
    void dial(ProcessName to) override { cluster.events_.push_back({Event::dial, name, to}); }
    void send(ProcessName to, const Notice& notice) override {
      ++(notice.kind == Notice::heartbeat ? heartbeats : notices);
      cluster.events_.push_back({Event::notice, name, to, notice});
    }
    void hang_up(ProcessName /*name*/) override {}
    bool is_reachable(ProcessName other) override { return cluster.joins(name, other); }
    std::uint32_t host_of(std::uint64_t rank) override { return cluster.host_of_(rank); }
    void announce(const Notice& notice) override {
      (notice.is_death() ? dead : revoked).insert(notice.about.rank);
    }
    void leave(const char* /*reason*/) override { cluster.kill(name.rank); }

    Cluster& cluster;
    const ProcessName name;
    Overlay overlay;
    std::set<std::uint64_t> dead, revoked;
    int heartbeats = 0, notices = 0;
    bool is_gone = false, is_stopped = false;
  };

  Cluster(std::uint32_t size, std::function<std::uint32_t(std::uint64_t)> host_of)
      : host_of_(std::move(host_of)) {
    std::map<std::uint32_t, std::vector<std::uint32_t>> by_host;
    for (std::uint32_t rank = 0; rank < size; ++rank) by_host[host_of_(rank)].push_back(rank);
    for (std::uint32_t rank = 0; rank < size; ++rank)
      ranks.emplace_back(*this, rank, size, by_host[host_of_(rank)]);
    run(0s);
    for (Rank& rank : ranks) rank.heartbeats = 0;
  }

  // Its kernel closes the links.
  void kill(std::uint64_t victim) {
    if (std::exchange(ranks[victim].is_gone, true)) return;
    for (const Rank& rank : ranks) events_.push_back({Event::closed, ranks[victim].name, rank.name});
  }
  void run(Overlay::Clock::duration time) {
    for (const auto end = now_ + time;; now_ += tick) {
      do {
        for (; !events_.empty(); events_.pop_front()) deliver(events_.front());
        for (Rank& rank : ranks) {
          if (!rank.is_gone && !rank.is_stopped) rank.overlay.advance(now_);
        }
      } while (!events_.empty());
      if (now_ >= end) return;
    }
  }
  void pause(Overlay::Clock::duration time) { now_ += time; }
  // The ranks that run are exactly those that are not `expected`, and each knows these to be dead.
  void expect_dead(const std::function<bool(std::uint64_t)>& expected) const {
    std::set<std::uint64_t> dead;
    for (const Rank& rank : ranks) {
      if (expected(rank.name.rank)) dead.insert(rank.name.rank);
      ASSERT_EQ(rank.is_gone || rank.is_stopped, expected(rank.name.rank)) << rank.name.rank;
    }
    for (const Rank& rank : ranks)
      ASSERT_TRUE(dead.contains(rank.name.rank) || rank.dead == dead) << rank.name.rank;
  }
  int most(int Rank::*count) const { return (*std::ranges::max_element(ranks, {}, count)).*count; }

  std::deque<Rank> ranks;
  std::set<std::uint32_t> cut_off;  // These hosts reach only each other.

 private:
  struct Event {
    enum Kind { dial, notice, closed } kind;
    ProcessName from, to;
    Notice content{};
  };
  bool joins(ProcessName a, ProcessName b) const {
    return cut_off.contains(host_of_(a.rank)) == cut_off.contains(host_of_(b.rank));
  }
  void deliver(const Event& event) {
    Rank& to = ranks[event.to.rank];
    if (!joins(event.from, event.to) || to.is_stopped) return;
    if (to.is_gone) {
      if (event.kind == Event::dial) events_.push_back({Event::closed, event.to, event.from});
    } else if (event.kind == Event::notice) {
      to.overlay.receive(event.from, event.content, now_);
    } else {
      event.kind == Event::dial ? to.overlay.accept(event.from, now_) : to.overlay.closed(event.from);
    }
  }

  const std::function<std::uint32_t(std::uint64_t)> host_of_;
  std::deque<Event> events_;
  Overlay::Clock::time_point now_;
};

auto in_blocks(std::uint32_t ranks) {
  return [ranks](std::uint64_t rank) { return static_cast<std::uint32_t>(rank / ranks); };
}

TEST(Overlay, CostsARankLogarithmicallyManyMessagesAmong4096) {
  constexpr int log_size = 12;
  Cluster cluster(4096, in_blocks(128));
  cluster.run(tick);
  const int heartbeats = cluster.most(&Cluster::Rank::heartbeats);
  cluster.ranks[77].overlay.spread({Notice::revoked, {1, 8}});
  cluster.run(0s);
  const int revocation = cluster.most(&Cluster::Rank::notices);
  EXPECT_TRUE(std::ranges::all_of(cluster.ranks, [](const auto& rank) { return rank.revoked.contains(8); }));
  cluster.kill(0);
  cluster.run(0s);
  cluster.expect_dead([](auto rank) { return rank == 0; });
  const int death = cluster.most(&Cluster::Rank::notices) - revocation;
  std::printf("at most %d heartbeats a period, %d messages for a revocation and %d for a death\n", heartbeats,
              revocation, death);
  EXPECT_LE(heartbeats, 2 * log_size + 2);
  EXPECT_LE(revocation, 2 * log_size + 2);
  EXPECT_LE(death, 5 * log_size);
}

TEST(Overlay, ASilentHostIsKnownEverywhereInTimeAndStopsFirst) {
  const auto cyclic = [](std::uint64_t rank) { return static_cast<std::uint32_t>(rank % 5); };
  const auto uneven = [](std::uint64_t rank) { return rank < 40 ? 0U : rank < 119 ? 1U : 2U; };
  for (const auto& host_of :
       std::vector<std::function<std::uint32_t(std::uint64_t)>>{in_blocks(16), cyclic, uneven}) {
    Cluster cluster(120, host_of);
    cluster.cut_off = {0};
    cluster.run(timeout * 13 / 16);
    EXPECT_TRUE(cluster.ranks[0].is_gone);
    EXPECT_TRUE(cluster.ranks[119].dead.empty());
    cluster.run(timeout * 3 / 16);
    cluster.expect_dead([&](auto rank) { return host_of(rank) == 0; });
  }
}

TEST(Overlay, OnlyOneSideOfAPartitionGoesOn) {
  for (const auto& [hosts, cut, survivors_are_cut] : {std::tuple{2U, std::set{1U}, false},
                                                      {2, {0}, true},
                                                      {7, {1, 2, 3}, false},
                                                      {7, {1, 2, 3, 6}, true},
                                                      {6, {0, 4, 5}, true}}) {
    Cluster cluster(4 * hosts, in_blocks(4));
    cluster.cut_off = cut;
    cluster.run(8 * timeout);
    cluster.expect_dead(
        [&, is_cut = survivors_are_cut](auto rank) { return cluster.cut_off.contains(rank / 4) != is_cut; });
  }
}

TEST(Overlay, AStoppedRankIsDeadAndItsHostIsNot) {
  Cluster cluster(6, in_blocks(3));
  cluster.ranks[0].is_stopped = true;
  cluster.run(timeout);
  cluster.expect_dead([](auto rank) { return rank == 0; });
}

TEST(Overlay, AJobThatWasSuspendedLosesNobody) {
  Cluster cluster(9, in_blocks(3));
  cluster.pause(100 * timeout);
  cluster.run(2 * timeout);
  cluster.expect_dead([](auto /*rank*/) { return false; });
}

TEST(Overlay, NewsReachesARankWhoseLinksHaveAllDied) {
  Cluster cluster(64, in_blocks(64));
  const auto is_victim = [](std::uint64_t rank) { return rank != 0 && rank != 27; };
  cluster.ranks[27].overlay.spread({Notice::revoked, {1, 8}});
  for (std::uint64_t rank = 0; rank < 64; ++rank) {
    if (is_victim(rank)) cluster.kill(rank);
  }
  cluster.run(0s);
  cluster.expect_dead(is_victim);
  EXPECT_TRUE(cluster.ranks[0].revoked.contains(8));
}

}  // namespace
