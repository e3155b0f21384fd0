// The agreement against a model: every order of messages and deaths in small groups, and random ones in
// large.
#include "runtime/fault/agreement.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

namespace {

using vb::runtime::Agreement;
using vb::runtime::Ballot;

// A message from the dead arrives until its receiver hears of the death, and is lost after that.
struct Group {
  struct Message {
    Agreement::Kind kind;
    Ballot ballot;
    bool operator==(const Message&) const = default;
  };
  using Pair = std::pair<int, int>;  // From, and to.

  explicit Group(int size) : sent(size) {
    for (int member = 0; member < size; ++member)
      members.emplace_back(size, member, Ballot{{.flags = {~(1 << member % 31), -1}}});
  }
  void advance(int member) {
    members[member].advance([&](int to, Agreement::Kind kind, const Ballot& ballot) {
      ++sent[member];
      if (!dead.contains(to)) in_flight[{member, to}].push_back({kind, ballot});
    });
  }
  void start() {
    for (int member = 0; member < std::ssize(members); ++member) advance(member);
  }
  void deliver(Pair link) {
    const Message message = in_flight[link].front();
    in_flight[link].erase(in_flight[link].begin());
    if (in_flight[link].empty()) in_flight.erase(link);
    members[link.second].receive(link.first, message.kind, message.ballot);
    advance(link.second);
  }
  void kill(int member) {
    dead.insert(member);
    members[member] = {0, 0, {}};
    std::erase_if(in_flight, [&](const auto& each) { return each.first.second == member; });
    std::erase_if(untold, [&](Pair each) { return each.second == member; });
    for (int other = 0; other < std::ssize(members); ++other) {
      if (!dead.contains(other)) untold.insert({member, other});
    }
  }
  void tell(Pair death) {
    untold.erase(death);
    in_flight.erase(death);
    members[death.second].note_death(death.first);
    advance(death.second);
  }

  // All survivors have one decision. It has their flags, and lists as failed all the others that it lacks.
  void check_end() const {
    const Ballot* first = nullptr;
    for (int member = 0; member < std::ssize(members); ++member) {
      if (dead.contains(member)) continue;
      ASSERT_NE(members[member].decision(), nullptr) << "member " << member;
      if (first == nullptr) first = members[member].decision();
      ASSERT_EQ(*members[member].decision(), *first) << "member " << member;
    }
    for (int member = 0; member < std::ssize(members); ++member) {
      const bool is_listed = std::ranges::binary_search(first->failed, member);
      ASSERT_TRUE(is_listed ? dead.contains(member) : (first->values.flags[0] >> member % 31 & 1) == 0)
          << member;
    }
  }
  bool operator==(const Group& other) const {
    return members == other.members && in_flight == other.in_flight && dead == other.dead &&
           untold == other.untold;
  }
  std::size_t hash() const {
    std::size_t sum = 0;
    const auto add = [&](std::size_t value) { sum = sum * 1'000'003 + value; };
    for (const auto& [link, messages] : in_flight) {
      for (const Message& message : messages)
        add(link.first * 64 + link.second * 8 + message.ballot.values.flags[0] * 512);
    }
    for (const auto& [from, to] : untold) add(from * 8 + to + 1);
    for (const int member : dead) add(member + 1);
    for (const Agreement& member : members)
      add(member.decision() != nullptr ? member.decision()->values.flags[0] : 1);
    return sum;
  }

  std::vector<Agreement> members;
  std::map<Pair, std::vector<Message>> in_flight;
  std::set<int> dead;
  std::set<Pair> untold;  // A dead member, and a live one that has not heard of it.
  std::vector<int> sent;
};

std::size_t explore(int size, std::size_t most_deaths) {
  std::multimap<std::size_t, Group> seen;
  std::vector<const Group*> open;
  const auto visit = [&](Group next, auto step) {
    step(next);
    const auto [first, end] = seen.equal_range(next.hash());
    if (std::none_of(first, end, [&](const auto& known) { return known.second == next; }))
      open.push_back(&seen.emplace(next.hash(), std::move(next))->second);
  };
  visit(Group(size), [](Group& group) { group.start(); });
  while (!open.empty() && !testing::Test::HasFailure()) {
    const Group& now = *open.back();
    open.pop_back();
    if (now.in_flight.empty() && now.untold.empty()) now.check_end();
    for (const auto& each : now.in_flight) visit(now, [&](Group& group) { group.deliver(each.first); });
    for (const Group::Pair& death : now.untold) visit(now, [&](Group& group) { group.tell(death); });
    for (int member = 0; member < size && now.dead.size() < most_deaths; ++member) {
      if (!now.dead.contains(member)) visit(now, [&](Group& group) { group.kill(member); });
    }
  }
  return seen.size();
}

TEST(Agreement, HoldsInEveryOrderOfMessagesAndDeaths) {
  const bool is_long = std::getenv("TEST_EXHAUSTIVE") != nullptr;
  for (const auto& [size, deaths] :
       {std::pair{2, 1}, {3, 2}, {4, 3}, {5, is_long ? 2 : 1}, {is_long ? 7 : 6, 1}})
    std::printf("%d members, %d deaths: %zu states\n", size, deaths, explore(size, deaths));
}

// Returns the most messages that a member has sent.
int run_at_random(int size, std::vector<int> victims, unsigned seed) {
  std::mt19937 random(seed);
  Group group(size);
  group.start();
  while (!group.in_flight.empty() || !group.untold.empty() || !victims.empty()) {
    const Group::Pair near{random() % size, random() % size};
    if (!victims.empty() && (group.in_flight.empty() || random() % size < 2 * victims.size())) {
      group.kill(victims.back());
      victims.pop_back();
    } else if (!group.untold.empty() && (group.in_flight.empty() || random() % 2 == 0)) {
      const auto death = group.untold.lower_bound(near);
      group.tell(death != group.untold.end() ? *death : *group.untold.begin());
    } else {
      const auto link = group.in_flight.lower_bound(near);
      group.deliver((link != group.in_flight.end() ? link : group.in_flight.begin())->first);
    }
  }
  group.check_end();
  return std::ranges::max(group.sent);
}

TEST(Agreement, HoldsWithManyDeaths) {
  for (unsigned seed = 0; seed < 3000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::vector<int> victims(5 + seed % 20);
    const int size = static_cast<int>(victims.size());
    std::iota(victims.begin(), victims.end(), 0);
    std::shuffle(victims.begin(), victims.begin() + (seed % 2 == 0 ? size : size / 2), std::mt19937(seed));
    victims.resize(seed / 20 % size);
    run_at_random(size, victims, seed);
  }
}

TEST(Agreement, CostsAMemberFewMessagesAmong4096) {
  EXPECT_EQ(run_at_random(4096, {}, 1), 3);
  const int most = run_at_random(4096, {0, 1, 5, 700, 4095}, 2);
  std::printf("with 5 deaths, a member sends up to %d messages\n", most);
  EXPECT_LE(most, 2 * 12);
}

}  // namespace
