// Seeded streams of operations against a model, while the link between the lab's two devices fails and
// returns.
#include <random>

#include "support/netem.hpp"
#include "verbs/rig.hpp"

namespace rig {
namespace {

// Blacks the link out again and again, at random moments, in one direction or in both.
class Outages {
 public:
  Outages(unsigned seed, int count)
      : thread_([=, this] {
          std::mt19937 random(seed);
          for (int i = 0; i < count; ++i) {
            const std::string ports = std::array{"port0", "port1", "port0 port1"}[(seed + i) % 3];
            const std::string command = fmt::format(
                "sleep 0.{:03}; for p in {ports}; do echo qdisc add dev $p root netem loss 100%; done | tc "
                "-b -; "
                "sleep 0.4; for p in {ports}; do echo qdisc del dev $p root; done | tc -b -; sleep 0.5",
                random() % 300, fmt::arg("ports", ports));
            EXPECT_EQ(std::system(("PATH=$PATH:/usr/sbin; " + command).c_str()), 0);
          }
          over_ = true;
        }) {}
  bool over() const { return over_; }

 private:
  std::atomic<bool> over_{false};
  std::jthread thread_;
};

// What one node does to the other.
struct Origin {
  static constexpr std::size_t bytes = 40000;
  Origin(Node& self, Node& target)
      : window(target, Data(8 + bytes)), local(self, Data(bytes), Access::window), model(8 + bytes) {}
  std::uint64_t count() const { return load<std::uint64_t>(window.data.data()); }

  Exposed window, local;  // The first word of the window counts the atomics.
  Data model;
  std::uint64_t added = 0;
  std::vector<std::size_t> sizes;  // Of its messages.
};

class LabRecovery : public Rig {
 protected:
  void run(unsigned seed, Values values, bool writes) {
    values["verbs_ack_timeout"] = "13";
    start(2, values);
    const Tally recoveries("verbs_recoveries"), replays("verbs_replays"), lost("verbs_lost_replies");
    std::array origins{Origin(node(0), node(1)), Origin(node(1), node(0))};
    random_.seed(seed);
    reach(0, 1);
    node(1).attentive = true;
    for (const Outages outages(seed, 6); !outages.over() && !HasFailure();) {
      const Peer from = random_() % 2;
      step(from, origins[from], writes);
    }
    for (const Peer from : {0, 1}) {
      Origin& origin = origins[from];
      insist([&] { return rdma(from).flush(completion); });
      finish();
      for (std::size_t i = 0; i < origin.sizes.size(); ++i) receive(1 - from, from, i, origin.sizes[i]);
      EXPECT_EQ(origin.count(), origin.added);
      EXPECT_TRUE(std::equal(origin.model.begin() + 8, origin.model.end(), origin.window.data.begin() + 8));
    }
    until([&] { return node(0).context->drained() && node(1).context->drained(); });
    EXPECT_TRUE(node(0).inbox.empty() && node(1).inbox.empty());
    EXPECT_EQ(completion.status, Status::ok);
    EXPECT_GT(recoveries(), 0U);
    EXPECT_GT(replays(), 0U);
    EXPECT_EQ(lost(), lost_replies_);
  }

  Rdma& rdma(Peer from) { return *node(from).to(1 - from).rdma(); }

  void step(Peer from, Origin& origin, bool writes) {
    const std::size_t size = 1 + random_() % std::array{30, 180, 8000}[random_() % 3];
    const std::size_t at = 8 + random_() % (Origin::bytes - 4 * size);
    const Remote remote = origin.window.at(at);
    Rdma& target = rdma(from);
    const auto expect_model = [&](const std::byte* got, std::size_t offset, std::size_t length) {
      EXPECT_EQ(std::memcmp(got, &origin.model[offset], length), 0);
    };
    switch (writes ? random_() % 16 : std::array{1, 7, 7, 7}[random_() % 4]) {
      case 0: {
        const Data data = pattern(4 * size, random_());
        std::ranges::copy(data, origin.local.data.begin());
        std::ranges::copy(data, &origin.model[at]);
        const std::array parts{origin.local.part(0, size), origin.local.part(size, 3 * size)};
        insist([&] { return target.put(parts, remote, completion); });
        return finish();
      }
      case 1: {
        const std::array parts{origin.local.part(size, 2 * size), origin.local.part(0, size)};
        insist([&] { return target.get(parts, remote, completion); });
        finish();
        expect_model(&origin.local.data[size], at, 2 * size);
        return expect_model(origin.local.data.data(), at + 2 * size, size);
      }
      case 2: {
        Data got(size);
        const Data later = pattern(size, random_());
        insist([&] { return target.get_copy(got, remote, completion); });
        target.fence();
        insist([&] { return target.put_copy(later, remote); });
        finish();
        expect_model(got.data(), at, size);
        return void(std::ranges::copy(later, &origin.model[at]));
      }
      case 3:
      case 4:
      case 5:
      case 6: {
        const Data data = pattern(size, random_());
        std::ranges::copy(data, &origin.model[at]);
        return insist([&] { return target.put_copy(data, remote); });
      }
      case 12:
      case 13:
        ++origin.added;
        return insist([&] { return target.fetch_add(origin.window.at(0), 1, nullptr, completion); });
      case 14:
      case 15:
        return fetch(target, origin, size % 2 == 0);
      default:
        origin.sizes.push_back(size);
        return send(from, 1 - from, origin.sizes.size() - 1, size);
    }
  }

  void fetch(Rdma& target, Origin& origin, bool swaps) {
    Completion own;
    std::uint64_t old = UINT64_MAX;
    target.fence();
    insist([&] {
      return swaps ? target.compare_swap(origin.window.at(0), origin.added, origin.added + 1, &old, own)
                   : target.fetch_add(origin.window.at(0), 1, &old, own);
    });
    until([&] { return own.pending == 0; });
    own.status == Status::reply_lost ? void(++lost_replies_) : [&] { EXPECT_EQ(old, origin.added); }();
    EXPECT_EQ(origin.count(), ++origin.added);
  }

  std::mt19937 random_;
  std::uint64_t lost_replies_ = 0;
};

TEST_F(LabRecovery, EverythingTakesEffectOnceAndInOrder) { run(1, {}, true); }

TEST_F(LabRecovery, WithTinyQueuesAndPackets) {
  run(2,
      {{"verbs_receive_buffers", "8"},
       {"verbs_send_buffers", "4"},
       {"verbs_queue_depth", "4"},
       {"verbs_mtu", "512"}},
      true);
}

TEST_F(LabRecovery, ThroughLibrdmacm) { run(3, {{"verbs_connect", "rdmacm"}}, true); }

TEST_F(LabRecovery, MessagesAndReadsNeedNoCountOfPackets) { run(4, {{"verbs_query_psn", "off"}}, false); }

// Soft-RoCE reports success for a read that it has given up halfway, and then stops the queue pair.
TEST_F(LabRecovery, ALongReadIsWholeThoughItsAnswersAreMixedUp) {
  start(2, {{"verbs_ack_timeout", "11"}, {"verbs_mtu", "2048"}});
  Rdma& target = reach(0, 1);
  node(1).served = true;
  const Exposed source(node(1), pattern(8000, 1)), sink(node(1), Data(8));
  const Tally recoveries("verbs_recoveries");
  const Netem disorder("loss 2% delay 10ms 10ms reorder 30% duplicate 10%");
  for (int round = 0; round < 1000 && recoveries() < 8; ++round) {
    std::vector got(4, Data(source.data.size()));
    for (Data& each : got) {
      insist([&] { return target.put_copy(pattern(8, 0), sink.at(0)); });
      insist([&] { return target.get_copy(each, source.at(0), completion); });
    }
    finish();
    ASSERT_EQ(std::ranges::count(got, source.data), 4);
  }
  EXPECT_GT(recoveries(), 0U);
}

// Soft-RoCE completes an atomic on the acknowledgement of a repeated write before it.
TEST_F(LabRecovery, AnAtomicWhoseReplyIsOvertakenNeverGivesAWrongValue) {
  start(2, {{"verbs_ack_timeout", "11"}});
  Rdma& target = reach(0, 1);
  node(1).served = true;
  Origin origin(node(0), node(1));
  const Netem disorder("loss 2%", "delay 4ms 3ms reorder 20% duplicate 20%");
  for (int round = 0; round < 2000 && lost_replies_ < 3 && !HasFailure(); ++round) {
    for (int i = 0; i < 3; ++i) insist([&] { return target.put_copy(pattern(8, 0), origin.window.at(8)); });
    fetch(target, origin, round % 2 == 0);
  }
  EXPECT_GT(lost_replies_, 0U);
}

// Packets to node 0 are lost while `action` posts, and until its connection has broken.
class LabLostAnswers : public Rig {
 protected:
  void lose_answers(const std::function<void()>& action) {
    ASSERT_EQ(std::system("/usr/sbin/tc qdisc add dev port0 root netem loss 100%"), 0);
    const Tally recoveries("verbs_recoveries");
    action();
    until([&] { return recoveries() != 0; });  // Node 1 still hears node 0, and so recovers first.
    ASSERT_EQ(std::system("/usr/sbin/tc qdisc del dev port0 root"), 0);
  }
  Rdma& connect(Values values) {
    values["verbs_ack_timeout"] = "13";
    start(2, values);
    Rdma& rdma = reach(0, 1);
    node(1).served = true;
    return rdma;
  }
};

TEST_F(LabLostAnswers, AnAtomicThatTookEffectIsNotRepeated) {
  Rdma& rdma = connect({});
  const Exposed word(node(1), Data(8));
  std::uint64_t old = 7, seen = 0;
  Completion fetching, reading;
  lose_answers([&] {
    EXPECT_EQ(rdma.fetch_add(word.at(0), 1, nullptr, completion), Post::posted);
    EXPECT_EQ(rdma.fetch_add(word.at(0), 10, &old, fetching), Post::posted);
    EXPECT_EQ(rdma.fetch_add(word.at(0), 0, &seen, reading), Post::posted);
  });
  until([&] { return reading.pending == 0; });
  EXPECT_EQ(std::tuple(completion.status, fetching.status, reading.status),
            std::tuple(Status::ok, Status::reply_lost, Status::ok));
  EXPECT_EQ(std::tuple(old, seen, load<std::uint64_t>(word.data.data())), std::tuple(7U, 11U, 11U));
}

TEST_F(LabLostAnswers, AWriteThatTookEffectDoesNotLandOnANewerOne) {
  Rdma& rdma = connect({});
  Exposed word(node(1), Data(8));
  lose_answers([&] {
    EXPECT_EQ(rdma.put_copy(pattern(8, 1), word.at(0)), Post::done);
    EXPECT_EQ(rdma.flush(completion), Post::posted);
    until([&] { return word.data == pattern(8, 1); });
    std::ranges::copy(pattern(8, 2), word.data.begin());
  });
  finish();
  EXPECT_EQ(word.data, pattern(8, 2));
}

TEST_F(LabLostAnswers, TheStartOfALongWriteDoesNotLandTwice) {
  Rdma& rdma = connect({{"verbs_mtu", "1024"}});
  const Data sent = pattern(40000, 1);
  Exposed window(node(1), Data(sent.size()));
  const Exposed source(node(0), sent, Access::source);
  // The switch drops the packets from the middle of a write, whose opcode is 7.
  ASSERT_EQ(
      std::system("/usr/sbin/tc -batch - <<END\n"
                  "qdisc add dev port1 root handle 1: prio bands 2 priomap 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1\n"
                  "qdisc add dev port1 parent 1:1 netem loss 100%\n"
                  "filter add dev port1 parent 1: protocol ip u32 match u8 7 0xff at 28 flowid 1:1\nEND"),
      0);
  const std::array parts{source.part(0, 700), source.part(700, sent.size() - 700)};
  EXPECT_EQ(rdma.put(parts, window.at(0), completion), Post::posted);
  // Nothing is polled meanwhile, so the connection is not yet recovered.
  for (int waits = 0; waits < 10000 && window.data[1] != sent[1]; ++waits) usleep(1000);
  window.data[0] = ~sent[0];
  finish();
  EXPECT_EQ(std::system("/usr/sbin/tc qdisc del dev port1 root"), 0);
  EXPECT_EQ(std::exchange(window.data[0], sent[0]), ~sent[0]);
  EXPECT_TRUE(window.data == sent);
}

TEST_F(LabLostAnswers, AWriteOfUnknownOutcomeFailsTheEndpoint) {
  Rdma& rdma = connect({{"verbs_query_psn", "off"}});
  const Exposed word(node(1), Data(8));
  lose_answers([&] {
    EXPECT_EQ(rdma.put_copy(pattern(8, 1), word.at(0)), Post::done);
    EXPECT_EQ(rdma.flush(completion), Post::posted);
  });
  finish();
  EXPECT_EQ(completion.status, Status::failed);
  EXPECT_EQ(std::exchange(node(0).failures, {}).size(), 1U);
}

TEST_F(LabLostAnswers, AnAtomicOfUnknownOutcomeFailsTheEndpoint) {
  Rdma& rdma = connect({{"verbs_query_psn", "off"}});
  const Exposed word(node(1), Data(8));
  lose_answers([&] { EXPECT_EQ(rdma.fetch_add(word.at(0), 1, nullptr, completion), Post::posted); });
  finish();
  EXPECT_EQ(completion.status, Status::failed);
  EXPECT_EQ(load<std::uint64_t>(word.data.data()), 1U);
  ASSERT_EQ(node(0).failures.size(), 1U);
  EXPECT_NE(std::exchange(node(0).failures, {})[0].reason.find("whether it took effect"), std::string::npos);
}

TEST_F(LabLostAnswers, TheTargetChecksTheKeyOfAReplay) {
  Rdma& rdma = connect({});
  const Exposed source(node(1), Data(8), Access::source);
  {
    const Netem silence("loss 100%");
    EXPECT_EQ(rdma.put_copy(pattern(8, 1), source.at(0)), Post::done);
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    until([&] { return std::chrono::steady_clock::now() > end; });
  }
  until([&] { return !node(0).failures.empty(); });
  EXPECT_NE(std::exchange(node(0).failures, {})[0].reason.find("remote access error"), std::string::npos);
  EXPECT_EQ(source.data, Data(8));
}

}  // namespace
}  // namespace rig
