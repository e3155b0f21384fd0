// What netmod/netmod.hpp promises, asked of every netmod alike. Ranks 0, 1 and 2 talk on channel 1.
#include <gtest/gtest.h>
#include <poll.h>

#include <chrono>
#include <deque>
#include <numeric>
#include <random>

#include "base/setting.hpp"
#include "netmod/faulty_netmod.hpp"
#include "netmod/table.hpp"
#include "netmod/tcp/tcp.hpp"

namespace {

using namespace vb;
using namespace vb::netmod;
using Data = std::vector<std::byte>;

constexpr std::array<Peer, 3> all_ranks{0, 1, 2};
constexpr Peer absent = 3;  // A rank of the job that never starts.
constexpr MessageType throwing = message_types - 1;
std::array<tcp::Identity, 4> identities;

Data pattern(std::size_t size, std::uint64_t seed) {
  Data data(size);
  for (std::size_t i = 0; i < size; ++i) data[i] = static_cast<std::byte>(seed * 31 + i + i / 251);
  return data;
}

bool readable(int descriptor) {
  pollfd one{descriptor, POLLIN, 0};
  return poll(&one, 1, 0) == 1;
}

struct Rank : Receiver {
  struct Message {
    Peer from;
    MessageType type;
    Header header;
    Data payload;
  };
  explicit Rank(std::unique_ptr<Netmod> opened) : netmod(std::move(opened)) {
    keep_all(std::make_index_sequence<message_types>());
    handlers[throwing] = [](Receiver&, Peer, Header, Bytes) { throw std::bad_alloc(); };
    on_failure = [](Receiver& self, const Failure& failure) noexcept {
      static_cast<Rank&>(self).failures.push_back(failure);
    };
    // TCP wants channel 0 last, and the others want it first.
    if (netmod->name() != "tcp") service = netmod->open(0, *this);
    context = netmod->open(1, *this);
    if (!service) service = netmod->open(0, *this);
  }
  ~Rank() { netmod->close(); }
  template <std::size_t... type>
  void keep_all(std::index_sequence<type...> /*types*/) {
    handlers = {[](Receiver& self, Peer from, Header header, Bytes payload) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(payload.data()) % 8, 0U);
      static_cast<Rank&>(self).inbox.push_back({from, type, header, Data(payload.begin(), payload.end())});
    }...};
  }
  void serve() {
    if (readable(netmod->service_descriptor())) netmod->serve();
    // Its failures repeat those of channel 1, where a netmod shares a connection among the channels.
    const std::size_t before = failures.size();
    service->poll();
    failures.resize(before);
  }

  std::unique_ptr<Netmod> netmod;
  std::unique_ptr<Context> service, context;
  std::deque<Message> inbox;
  std::vector<Failure> failures;
  bool attentive = true;  // Whether `until` polls channel 1.
};

class Contract : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "verbs") set("verbs_ack_timeout", "14"), set("verbs_connect_timeout", "120");
    for (const Peer self : all_ranks) {
      if (GetParam() == "verbs") set("device", self % 2 == 0 ? "rxe0" : "rxe1");
      ranks.push_back(std::make_unique<Rank>(open(self)));
      addresses[self] = ranks.back()->netmod->address();
    }
  }
  static void set(std::string_view name, std::string_view value) {
    ASSERT_TRUE((*std::ranges::find(Setting::all(), name, &Setting::name))->parse(value));
  }
  std::unique_ptr<Netmod> open(Peer self) {
    if (GetParam() == "faulty") return network.open(self);
    if (GetParam() == "tcp") {
      identities[self] = {.rank = self};
      identities[absent] = {.rank = absent, .place = {identities[0].place.ip, 0}};
      return tcp::open(identities[self], 2,
                       {[](const tcp::Identity& identity) { return identity.rank; },
                        [](Peer peer) { return identities[peer]; }, [](MessageType) { return false; }});
    }
    static constexpr std::array<Peer, 4> neighbours{0, 1, 2, absent};
    std::string why_not;
    return table[row_number(GetParam())].open(
        {self, 4, neighbours, 2, [this](Peer peer) { return addresses[peer]; }}, true, why_not);
  }

  Endpoint& endpoint(Peer from, Peer to) { return ranks[from]->context->endpoint(to); }
  void until(const std::function<bool()>& done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!done()) {
      for (const auto& rank : ranks) {
        if (rank) rank->serve();
        if (rank && rank->attentive) rank->context->poll();
      }
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("no progress");
    }
  }
  Post insist(const std::function<Post()>& attempt) {
    Post result = Post::retry;
    until([&] { return (result = attempt()) != Post::retry; });
    return result;
  }
  Post send(Peer from, Peer to, std::uint64_t number, std::size_t size = 8) {
    const Data payload = pattern(size, number);
    return insist([&] {
      return endpoint(from, to).send(number % throwing, {number, size}, payload.data(), size);
    });
  }
  void expect_message(Peer at, Peer from, std::uint64_t number, std::size_t size = 8) {
    auto& inbox = ranks[at]->inbox;
    until([&] { return std::ranges::find(inbox, from, &Rank::Message::from) != inbox.end(); });
    const auto message = std::ranges::find(inbox, from, &Rank::Message::from);
    ASSERT_EQ(message->header.first, number);
    EXPECT_EQ(message->header.second, size);
    EXPECT_EQ(message->type, number % throwing);
    EXPECT_TRUE(message->payload == pattern(size, number)) << "message " << number;
    inbox.erase(message);
  }
  void exchange(Peer one, Peer other) {
    for (const auto& [from, to] : {std::pair{one, other}, {other, one}}) {
      ASSERT_EQ(send(from, to, 0), Post::done);
      expect_message(to, from, 0);
    }
  }
  void expect_every_post_to_fail(Endpoint& endpoint) {
    EXPECT_FALSE(endpoint.usable());
    EXPECT_EQ(endpoint.send(0, {}, nullptr, 0), Post::failed);
    EXPECT_EQ(endpoint.reserve(100), nullptr);
    EXPECT_EQ(endpoint.refusal(), Post::failed);
    Rdma* rdma = endpoint.rdma();
    if (rdma == nullptr) return;
    std::array<std::byte, 8> bytes{};
    const Segment segment{reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size(), 1};
    Completion none;
    rdma->fence();
    for (const Post post : {rdma->put({&segment, 1}, {8, 1}, none), rdma->get({&segment, 1}, {8, 1}, none),
                            rdma->put_copy(bytes, {8, 1}), rdma->get_copy(bytes, {8, 1}, none),
                            rdma->fetch_add({8, 1}, 1, nullptr, none),
                            rdma->compare_swap({8, 1}, 0, 1, nullptr, none), rdma->flush(none)})
      EXPECT_EQ(post, Post::failed);
    EXPECT_EQ(none.pending, 0U);
  }

  struct Registered {
    Registered(Rank& rank, Data contents, Access access)
        : data(std::move(contents)), region(rank.netmod->register_memory(data.data(), data.size(), access)) {}
    std::uint64_t address(std::size_t offset) const {
      return reinterpret_cast<std::uintptr_t>(&data[offset]);
    }
    Remote at(std::size_t offset) const { return {address(offset), region->remote_key}; }
    Segment part(std::size_t offset, std::size_t length) const {
      return {address(offset), length, region->local_key};
    }
    Data data;
    std::shared_ptr<const MemoryRegion> region;
  };

  faulty::Network network;
  std::array<std::string, 4> addresses;
  std::vector<std::unique_ptr<Rank>> ranks;
  Completion completion;
};

TEST_P(Contract, CapabilitiesAgreeWithTheEndpoint) {
  EXPECT_EQ(ranks[0]->netmod->name(), GetParam());
  const Capabilities &least = ranks[0]->netmod->capabilities(), &own = endpoint(0, 1).capabilities;
  EXPECT_EQ(endpoint(0, 1).peer, 1U);
  EXPECT_EQ(&endpoint(0, 1), &endpoint(0, 1));
  EXPECT_GE(own.max_payload, least.max_payload);
  EXPECT_GE(own.max_segments, least.max_segments);
  EXPECT_GE(own.max_eager, std::min(own.max_unfragmented, own.max_payload));
  EXPECT_EQ(own.max_segments != 0, endpoint(0, 1).rdma() != nullptr);
}

TEST_P(Contract, MessagesOfEverySizeKeepTheirOrder) {
  const std::size_t most = endpoint(0, 1).capabilities.max_payload;
  std::mt19937 random(1);
  std::vector<std::size_t> sizes{0, 1, 32, 33, 40, 41, most - 1, most};
  while (sizes.size() < 300) sizes.push_back(random() % (random() % 4 == 0 ? most : 200));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    ASSERT_EQ(send(0, 1, i, sizes[i]), Post::done);
    std::byte* place = nullptr;
    until([&] { return (place = endpoint(2, 1).reserve(sizes[i])) != nullptr; });
    std::ranges::copy(pattern(sizes[i], i), place);
    ASSERT_EQ(endpoint(2, 1).commit(i % throwing, {i, sizes[i]}, sizes[i]), Post::done);
  }
  for (const Peer from : {0, 2}) {
    for (std::size_t i = 0; i < sizes.size(); ++i) expect_message(1, from, i, sizes[i]);
    until([&] { return ranks[from]->context->drained(); });
  }
}

TEST_P(Contract, AFullQueueAnswersRetryAndLosesNothing) {
  exchange(0, 1);
  const std::size_t size = endpoint(0, 1).capabilities.max_payload;
  std::uint64_t taken = 0;
  while (endpoint(0, 1).send(taken % throwing, {taken, size}, pattern(size, taken).data(), size) ==
         Post::done)
    ASSERT_LT(++taken, 10'000U);
  EXPECT_EQ(endpoint(0, 1).refusal(), Post::retry);
  ASSERT_EQ(send(0, 1, taken, size), Post::done);
  for (std::uint64_t i = 0; i <= taken; ++i) expect_message(1, 0, i, size);
}

TEST_P(Contract, AMessageWakesAnArmedContext) {
  exchange(0, 1);
  Context& sleeper = *ranks[1]->context;
  do {
    sleeper.disarm();
    sleeper.arm();
  } while (sleeper.poll() || readable(sleeper.descriptor()));
  ranks[1]->attentive = false;
  ASSERT_EQ(send(0, 1, 5), Post::done);
  until([&] { return readable(sleeper.descriptor()); });
  sleeper.disarm();
  ranks[1]->attentive = true;
  expect_message(1, 0, 5);
}

TEST_P(Contract, RdmaNeedsNoPollOfTheTargetsChannel) {
  exchange(0, 1);
  Rdma* rdma = endpoint(0, 1).rdma();
  if (rdma == nullptr) GTEST_SKIP() << "it has messages only";
  ranks[1]->attentive = false;
  const Registered window(*ranks[1], Data(4096), Access::window),
      out(*ranks[0], pattern(3000, 1), Access::source);
  const Registered in(*ranks[0], Data(3000), Access::destination);
  const auto finish = [&](const std::function<Post()>& attempt) {
    EXPECT_NE(insist(attempt), Post::failed);
    until([&] { return completion.pending == 0; });
    EXPECT_EQ(completion.status, Status::ok);
  };
  finish([&] {
    return rdma->put(std::array{out.part(0, 1000), out.part(1000, 2000)}, window.at(8), completion);
  });
  finish([&] { return rdma->put_copy(pattern(100, 2), window.at(3008)); });
  finish([&] { return rdma->flush(completion); });
  EXPECT_TRUE(std::equal(out.data.begin(), out.data.end(), &window.data[8]));
  finish([&] { return rdma->get(std::array{in.part(0, 2999), in.part(2999, 1)}, window.at(8), completion); });
  EXPECT_TRUE(in.data == out.data);
  Data copied(100);
  finish([&] { return rdma->get_copy(copied, window.at(3008), completion); });
  EXPECT_TRUE(copied == pattern(100, 2));
  std::array<std::uint64_t, 3> old{9, 9, 9};
  finish([&] { return rdma->fetch_add(window.at(0), 5, &old[0], completion); });
  finish([&] { return rdma->compare_swap(window.at(0), 5, 7, &old[1], completion); });
  finish([&] { return rdma->compare_swap(window.at(0), 5, 8, &old[2], completion); });
  EXPECT_EQ(old, (std::array<std::uint64_t, 3>{0, 5, 7}));
}

TEST_P(Contract, AClosedEndpointRefusesAndDropsAndSparesTheOthers) {
  exchange(0, 1);
  exchange(0, 2);
  const Registered window(*ranks[1], Data(64), Access::window);
  std::array<std::byte, 64> fetched{};
  if (Rdma* rdma = endpoint(0, 1).rdma())
    ASSERT_EQ(insist([&] { return rdma->get_copy(fetched, window.at(0), completion); }), Post::posted);
  ranks[0]->attentive = false;
  ASSERT_EQ(send(1, 0, 1), Post::done);
  endpoint(0, 1).close();
  endpoint(0, 1).close();
  ranks[0]->attentive = true;
  expect_every_post_to_fail(endpoint(0, 1));
  until([&] { return completion.pending == 0; });
  // More than any queue that the endpoints share can hold.
  for (std::uint64_t i = 0; i < 600; ++i) {
    for (const auto& [from, to] : {std::pair<Peer, Peer>{0, 2}, {2, 0}}) {
      ASSERT_EQ(send(from, to, i, 1000), Post::done);
      expect_message(to, from, i, 1000);
    }
  }
  expect_every_post_to_fail(endpoint(0, 1));
  until([&] { return ranks[0]->context->drained(); });
  EXPECT_TRUE(ranks[0]->inbox.empty());
  EXPECT_TRUE(ranks[0]->failures.empty());
}

TEST_P(Contract, APeerThatCannotBeReachedFailsOnceAndSparesTheOthers) {
  // UCX reads any address, so its peer has one and is gone.
  if (GetParam() == "ucx") addresses[absent] = Rank(open(absent)).netmod->address();
  Rank& rank = *ranks[0];
  until([&] {
    const Post post = endpoint(0, absent).send(0, {}, nullptr, 0);
    EXPECT_TRUE(post != Post::failed || !rank.failures.empty());
    return post == Post::failed;
  });
  expect_every_post_to_fail(endpoint(0, absent));
  exchange(0, 1);
  until([&] { return rank.context->drained(); });
  ASSERT_EQ(rank.failures.size(), 1U);
  EXPECT_EQ(rank.failures[0].peer, absent);
  EXPECT_NE(rank.failures[0].reason, "");
}

TEST_P(Contract, APeerThatDiesFailsWhatIsInFlight) {
  if (GetParam() == "shm") GTEST_SKIP() << "its launcher, and not the netmod, sees a neighbour die";
  if (GetParam() == "verbs") set("verbs_connect_timeout", "3");
  exchange(0, 1);
  Rdma* rdma = endpoint(0, 1).rdma();
  Remote word{};
  std::uint64_t old = 0;
  {
    const Registered window(*ranks[1], Data(8), Access::window);
    if (rdma != nullptr) word = window.at(0);
  }
  ranks[1].reset();
  if (rdma != nullptr) {
    EXPECT_TRUE(completion.settles(insist([&] { return rdma->fetch_add(word, 1, &old, completion); })));
    until([&] { return completion.pending == 0; });
    EXPECT_EQ(completion.status, Status::failed);
    EXPECT_EQ(ranks[0]->failures.size(), 1U);
  }
  until([&] { return endpoint(0, 1).send(0, {}, nullptr, 0) == Post::failed; });
  expect_every_post_to_fail(endpoint(0, 1));
  exchange(0, 2);
  ASSERT_EQ(ranks[0]->failures.size(), 1U);
  EXPECT_EQ(ranks[0]->failures[0].peer, 1U);
}

TEST_P(Contract, AnExceptionNeverLeavesAPoll) {
  ASSERT_EQ(insist([&] { return endpoint(0, 1).send(throwing, {}, nullptr, 0); }), Post::done);
  until([&] { return !ranks[1]->failures.empty(); });
  EXPECT_EQ(ranks[1]->failures[0].peer, Failure::all_peers);
  EXPECT_THROW(std::rethrow_exception(ranks[1]->failures[0].exception), std::bad_alloc);
}

std::vector<std::string> netmods() {
  std::vector<std::string> names{"faulty"};
  for (const Row& row : table) names.emplace_back(row.name);
  return names;
}
INSTANTIATE_TEST_SUITE_P(Every, Contract, testing::ValuesIn(netmods()),
                         [](const auto& test) { return test.param; });

}  // namespace
