// Datagrams, the bound on connections, and credits under incast, in the netmod by itself.
#include <sys/mount.h>
#include <sys/stat.h>

#include <fstream>
#include <random>

#include "base/log.hpp"
#include "netmod/verbs/wire.hpp"
#include "support/netem.hpp"
#include "verbs/rig.hpp"

namespace rig {
namespace {

using namespace std::chrono_literals;
using LabScale = Rig;

TEST_F(LabScale, OnlyABusyPeerGetsAConnection) {
  start(4);
  const int before = queue_pairs();
  const Tally datagrams("verbs_datagrams");
  for (std::uint64_t i = 0; i < 15; ++i) {
    for (Peer to = 1; to < 4; ++to) send(0, to, i, 280 * i), receive(to, 0, i, 280 * i);
  }
  EXPECT_EQ(datagrams(), 45U);
  EXPECT_EQ(queue_pairs(), before);
  EXPECT_EQ(look_ups, 3);

  std::uint64_t sent = 15;
  for (; datagrams() == 30 + sent; ++sent) send(0, 1, sent), receive(1, 0, sent);
  EXPECT_EQ(queue_pairs(), before + 2);
}

TEST_F(LabScale, AReceiverWithAFullQueueIsStillAskedToPoll) {
  start(4, {{"verbs_receive_buffers", "8"}});
  for (Peer from = 1; from < 4; ++from) send(from, 0, 0), receive(0, from, 0);
  const auto all_drained = [&] {
    return std::ranges::all_of(nodes, [](const auto& each) { return each->context->drained(); });
  };
  until([&] { return all_drained() && !node(0).context->wants_poll(); });
  // No sender polls yet, so nothing is repeated before these have taken all eight buffers.
  for (Peer from = 1; from < 4; ++from) {
    for (std::uint64_t i = 1; i <= 4; ++i)
      ASSERT_EQ(node(from).to(0).send(i, {i, 0}, nullptr, 0), Post::done);
  }
  node(0).attentive = false;
  node(0).served = true;
  until(all_drained);
  EXPECT_EQ(node(0).inbox.size(), 12U);
}

TEST_F(LabScale, TheLeastRecentlyUsedConnectionIsClosed) {
  start(5, {{"verbs_max_connections", "3"}});
  const int before = queue_pairs();
  const Tally connections("verbs_connections");
  for (const Peer to : {1, 2, 3, 1, 4, 1, 3, 4}) reach(0, to), node(to).served = true;
  EXPECT_EQ(connections(), 8U);
  until([&] { return queue_pairs() == before + 6; });
  reach(0, 2);
  EXPECT_EQ(connections(), 10U);
}

class AnyNetwork : public Rig, public testing::WithParamInterface<std::tuple<const char*, bool>> {};
INSTANTIATE_TEST_SUITE_P(Lab, AnyNetwork,
                         testing::Values(std::tuple("datagram", false), std::tuple("datagram", true),
                                         std::tuple("rdmacm", false)));

// Each put is followed by a message, so its data must be there when that arrives, whichever paths they took.
TEST_P(AnyNetwork, OrderAndAtomicityHoldAcrossChangesOfPath) {
  constexpr Peer count = 5;
  const auto [method, lossy] = GetParam();
  start(count, {{"verbs_max_connections", "2"}, {"verbs_connect", method}, {"verbs_ack_timeout", "14"}});
  std::deque<Exposed> windows;
  for (Peer each = 0; each < count; ++each) windows.emplace_back(node(each), Data(8 * (count + 1)));
  std::optional<Netem> faults;
  if (lossy) faults.emplace("loss 3% corrupt 1%", "delay 1ms duplicate 4% reorder 10%");
  const Tally evictions("verbs_evictions"), datagrams("verbs_datagrams");
  std::mt19937 random(7);
  std::map<std::pair<Peer, Peer>, std::vector<std::size_t>> sizes;
  std::array<std::uint64_t, count> added{};
  const auto receive_all = [&](Peer from, Peer to) {
    std::vector<std::size_t>& sent = sizes[{from, to}];
    for (std::size_t i = 0; i < sent.size(); ++i) receive(to, from, i, sent[i]);
    sent.clear();
  };
  for (std::uint64_t step = 1; step <= 120; ++step) {
    const Peer from = random() % count, to = (from + 1 + random() % (count - 1)) % count;
    Rdma& rdma = *node(from).to(to).rdma();
    const unsigned kind = random() % 6;
    if (kind == 0) insist([&] { return rdma.fetch_add(windows[to].at(8 * count), 1, nullptr, completion); });
    if (kind == 1) insist([&] { return rdma.put_copy(bytes_of(step), windows[to].at(8 * from)); });
    added[to] += kind == 0;
    std::vector<std::size_t>& sent = sizes[{from, to}];
    for (unsigned left = 1 + random() % 3; left > 0; --left) {
      const std::size_t size = kind == 2 && left == 1 ? 5000 : random() % 500;
      send(from, to, sent.size(), size);
      sent.push_back(size);
    }
    if (kind != 1) continue;
    receive_all(from, to);
    EXPECT_EQ(load<std::uint64_t>(&windows[to].data[8 * from]), step);
  }
  for (const auto& [pair, unused] : sizes) receive_all(pair.first, pair.second);
  finish();
  for (Peer each = 0; each < count; ++each) {
    EXPECT_EQ(load<std::uint64_t>(&windows[each].data[8 * count]), added[each]);
    EXPECT_TRUE(node(each).inbox.empty());
  }
  EXPECT_GT(evictions(), 15U);
  EXPECT_EQ(datagrams() > 40, std::string(method) == "datagram") << datagrams();
}

std::uint64_t rnr_naks() {
  std::this_thread::sleep_for(30ms);  // The kernel answers from its last reading for a while.
  std::uint64_t count = 0;
  EXPECT_TRUE(std::ifstream("/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err") >> count);
  return count;
}

class AnyReceiveQueue : public Rig, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Lab, AnyReceiveQueue, testing::Values("256", "8"));

TEST_P(AnyReceiveQueue, FifteenSendersCauseNoRnr) {
  start(16, {{"verbs_receive_buffers", GetParam()}, {"verbs_send_buffers", "8"}});
  const Exposed window(node(0), pattern(64, 1));
  for (Peer from = 1; from < 16; ++from) reach(from, 0);
  const std::uint64_t before = rnr_naks();
  std::array<std::uint64_t, 16> sent{}, received{};
  for (int round = 0; round < 4; ++round) {
    // The receiver is away while every sender uses all its credits.
    node(0).attentive = false;
    for (Peer from = 1; from < 16; ++from) {
      while (node(from).to(0).send(sent[from] % message_types, {sent[from], 0}, nullptr, 0) == Post::done)
        ++sent[from];
    }
    for (Peer from = 1; from < 16; ++from) {
      Data copy(64);
      insist([&] { return node(from).to(0).rdma()->get_copy(copy, window.at(0), completion); });
      finish();
      EXPECT_EQ(copy, window.data);
    }
    node(0).attentive = true;
    for (Peer from = 1; from < 16; ++from) {
      send(from, 0, sent[from]++, 0);
      while (received[from] < sent[from]) receive(0, from, received[from]++, 0);
    }
  }
  EXPECT_EQ(rnr_naks(), before);
}

TEST_F(LabScale, IdlePeersGiveTheirCreditsToABusyOne) {
  start(4);
  // How many messages the sender can post while the receiver is away, after a stream.
  const auto window_after_stream = [&](Peer from) {
    reach(from, 0);
    std::uint64_t sent = 0;
    // A grant that comes late makes one round short.
    for (int round = 0; round < 12 || (sent < 64 && round < 15); ++round) {
      node(0).attentive = false;
      for (sent = 0; node(from).to(0).send(sent % message_types, {sent, 0}, nullptr, 0) == Post::done;)
        ++sent;
      node(0).attentive = true;
      for (std::uint64_t i = 0; i < sent; ++i) receive(0, from, i, 0);
      const auto settled = std::chrono::steady_clock::now() + 20ms;
      until([&] { return std::chrono::steady_clock::now() > settled; });
    }
    return sent;
  };
  const Tally recalls("verbs_credit_recalls");
  EXPECT_GE(window_after_stream(1), 64U);
  EXPECT_EQ(recalls(), 0U);
  for (const Peer from : {2, 3}) EXPECT_GE(window_after_stream(from), 64U) << from;
  EXPECT_GT(recalls(), 0U);
}

// An rdma cgroup limits the objects that its processes make on a device. This one leaves the others alone.
class ObjectLimit {
 public:
  ObjectLimit() {
    mount("none", root_.c_str(), "cgroup2", 0, nullptr);
    write(root_ + "/cgroup.subtree_control", "+rdma");
    mkdir(group_.c_str(), 0755);
    write(group_ + "/cgroup.procs", "0");
  }
  ObjectLimit(const ObjectLimit&) = delete;
  ~ObjectLimit() {
    write(group_ + "/rdma.max", "rxe0 hca_object=max");
    write(root_ + "/cgroup.procs", "0");
  }
  void allow(int more) const {
    std::ifstream current(group_ + "/rdma.current");
    std::string word;
    while (current >> word && word != "rxe0") continue;
    current >> word >> word;
    write(group_ + "/rdma.max", fmt::format("rxe0 hca_object={}", std::stoi(word.substr(11)) + more));
  }

 private:
  static void write(const std::string& path, const std::string& text) {
    ASSERT_TRUE(std::ofstream(path) << text << std::flush) << path;
  }
  const std::string root_ = "/sys/fs/cgroup", group_ = root_ + "/rdma-test";
};

TEST_F(LabScale, ARefusedQueuePairLowersTheBoundAndEndsNothing) {
  const ObjectLimit limit;
  start(10);
  send(0, 1, 1);  // Its address handle is an object too.
  receive(1, 0, 1);
  const int before = queue_pairs();
  limit.allow(3);
  const Tally evictions("verbs_evictions");
  for (const Peer to : {1, 3, 5, 7, 9, 0, 1}) reach(0, to), node(to).served = true;
  EXPECT_GE(evictions(), 3U);
  until([&] { return queue_pairs() <= before + 6; });
}

TEST_F(LabScale, NoLookUpOfAnAddressBlocksAPostOrTheServiceThread) {
  start(2);
  // Nobody has this address, so the kernel would wait for an answer to its ARP request.
  auto absent = load<verbs::Address>(addresses[1].data());
  absent.location.gid.raw[15] = 99;
  addresses[2] = addresses[1];
  std::memcpy(addresses[2].data(), &absent, sizeof absent);
  testing::internal::CaptureStderr();
  logged_topics = 1U << static_cast<unsigned>(Topic::connect);
  EXPECT_EQ(node(0).to(2).send(0, {}, nullptr, 0), Post::done);
  EXPECT_EQ(node(0).to(2).reserve(8192), nullptr);
  logged_topics = 0;
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find(errno_text(EINPROGRESS)), std::string::npos) << said;
  reach(0, 1);
}

TEST_F(LabScale, ABoundOfOneIsRefused) {
  const With bound(Values{{"verbs_max_connections", "1"}});
  std::string why_not;
  EXPECT_THROW(open_verbs({0, 2, {}, 2, {}}, true, why_not), std::runtime_error);
}

}  // namespace
}  // namespace rig
