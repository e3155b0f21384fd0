// Opening a device, connecting, sleeping, and what happens when any of it goes wrong.
#include <fstream>

#include "netmod/verbs/report.hpp"
#include "netmod/verbs/ud_cm.hpp"
#include "support/netem.hpp"
#include "verbs/rig.hpp"

namespace rig {
namespace {

using LabConnect = Rig;

std::string refusal(const Values& values, bool need = true) {
  const With settings(values);
  std::string why_not;
  try {
    open_verbs({0, 2, {}, 2, {}}, need, why_not);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

TEST(Opening, AWrongDeviceIsRefusedEvenWithoutNeed) {
  EXPECT_TRUE(refusal({{"device", "none_0"}}, false)
                  .starts_with("VERBENA_DEVICE is \"none_0\", but this host has no"));
  EXPECT_EQ(refusal({}, false), "");
  EXPECT_TRUE(verbs::describe_devices().back().starts_with("using "));
}

TEST_F(LabConnect, WrongSettingsListWhatThereIs) {
  EXPECT_NE(refusal({{"device", "rxe0:2"}}).find("only rxe0:1, rxe1:1"), std::string::npos);
  EXPECT_NE(refusal({{"verbs_gid_index", "9"}}).find("the GIDs of rxe0:1 are 0, 1"), std::string::npos);
  EXPECT_NE(refusal({{"verbs_pkey", "0x8001"}}).find("the partitions of rxe0:1 are 0xffff"),
            std::string::npos);
  EXPECT_NE(refusal({{"verbs_pkey", "blue"}}).find("hexadecimal"), std::string::npos);
  EXPECT_EQ(refusal({{"device", " RXE1:1 "}, {"verbs_pkey", "0X7FFF"}, {"verbs_gid_index", "1"}}), "");
  EXPECT_NE(refusal({{"device", "rxe0,rxe0"}}).find("different devices"), std::string::npos);
  EXPECT_NE(refusal({{"device", "rxe0,rxe2"}}).find("only rxe0:1, rxe1:1"), std::string::npos);
  EXPECT_EQ(refusal({{"device", "rxe1, RXE0,"}}), "");
  const auto lines = verbs::describe_devices();
  ASSERT_EQ(lines.size(), 3U);
  EXPECT_TRUE(lines[1].starts_with("rxe1:1 is active: RoCE")) << lines[1];
  EXPECT_TRUE(lines[2].starts_with("using rxe0:1: GID index 1")) << lines[2];
}

TEST_F(LabConnect, QueuesShrinkToALowMemlockLimit) {
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const rlimit low{512 << 10, before.rlim_max};
  setrlimit(RLIMIT_MEMLOCK, &low);
  testing::internal::CaptureStderr();
  start(1);
  const std::string said = testing::internal::GetCapturedStderr();
  setrlimit(RLIMIT_MEMLOCK, &before);
  EXPECT_NE(said.find("smaller queues, which is slower; raise the memlock limit of 512 KiB"),
            std::string::npos);
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmPin:";) continue;
  std::size_t kibibytes = 0;
  status >> kibibytes;
  EXPECT_GT(kibibytes, 0U);
  EXPECT_LT(kibibytes, 512U);
  for (std::uint64_t i = 0; i < 30; ++i) send(0, 0, i, 1000);
  for (std::uint64_t i = 0; i < 30; ++i) receive(0, 0, i, 1000);
}

TEST_F(LabConnect, OnlyTheCallerAsksTheLauncher) {
  const Tally connections("verbs_connections");
  start(3);
  EXPECT_EQ(connections(), 0U);
  node(1).attentive = false;
  send(0, 1, 1, 8192);
  send(1, 0, 2, 8192);
  receive(0, 1, 2, 8192);
  send(2, 2, 3);
  receive(2, 2, 3);
  EXPECT_EQ(look_ups, 1);
  EXPECT_EQ(connections(), 3U);
}

class AnyMethod : public Rig, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Lab, AnyMethod, testing::Values("datagram", "rdmacm"));

TEST_P(AnyMethod, EitherRankMayCallAndOnlyThatOneAsksTheLauncher) {
  start(3, {{"verbs_connect", GetParam()}});
  for (const Peer peer : {0, 2}) {
    const Exposed word(node(peer), Data(8));
    Rdma& rdma = reach(1, peer);
    insist([&] { return rdma.fetch_add(word.at(0), 5, nullptr, completion); });
    finish();
    EXPECT_EQ(load<std::uint64_t>(word.data.data()), 5U);
  }
  EXPECT_EQ(look_ups, 2);
}

TEST_P(AnyMethod, CrossingCallsMakeOneConnection) {
  start(4, {{"verbs_connect", GetParam()}});
  const Tally connections("verbs_connections");
  const auto each_pair = [](const auto& action) {
    for (Peer i = 0; i < 16; ++i) action(i / 4, i % 4);
  };
  std::array<bool, 16> sent{};
  each_pair([&](Peer a, Peer b) {
    const Peer number = 4 * a + b;
    sent[number] =
        node(a).to(b).send(number, {number, 8192}, pattern(8192, number).data(), 8192) == Post::done;
  });
  each_pair([&](Peer a, Peer b) {
    if (!sent[4 * a + b]) send(a, b, 4 * a + b, 8192);
  });
  each_pair([&](Peer a, Peer b) { receive(b, a, 4 * a + b, 8192); });
  EXPECT_EQ(connections(), 16U);
}

TEST_F(LabConnect, ChannelsAreSeparate) {
  start(2);
  insist([&] { return node(0).service_context->endpoint(1).send(5, {5, 0}, nullptr, 0); });
  send(0, 1, 6);
  receive(1, 0, 6);
  EXPECT_TRUE(node(1).inbox.empty());
  until([&] {
    for (const Peer each : {0, 1}) node(each).service_context->poll();
    return !node(1).inbox.empty();
  });
  receive(1, 0, 5, 0);
}

TEST_F(LabConnect, StrayDatagramsAreDropped) {
  start(2);
  const Tally connections("verbs_connections");
  std::string why_not;
  const auto device = verbs::Device::open(why_not);
  verbs::AddressHandles handles(*device);
  verbs::UdCm stranger(*device, handles);
  const auto to = load<verbs::Address>(addresses[1].data());
  until([&] { return handles.handle(handles.port_of(to)) != nullptr; });
  const verbs::Handshake good{
      to.secret, verbs::Handshake::current_version, 1, verbs::Stage::created, 2, 1, to, {{}, 17, 8, 1, 0}};
  std::vector bad(10, good);
  bad[0].secret ^= 1;
  bad[1].version += 1;
  bad[2].stage = verbs::Stage{7};
  bad[3].from = 100000;
  bad[4].from = 1;
  bad[5].channel = 2;
  bad[6].address.location.mtu = 9;
  bad[7].qp_info.qpn = 1 << 24;
  bad[8].qp_info.serial = 0;
  bad[9].address.location.ethernet = 0;
  for (const auto& each : bad) EXPECT_EQ(stranger.send(1, to, each), 0);
  reach(0, 1);
  EXPECT_EQ(connections(), 2U);
  EXPECT_EQ(stranger.send(1, to, good), 0);
  until([&] { return connections() == 3; });
}

TEST_F(LabConnect, ASleeperIsWokenByConnectionsMessagesAndCompletions) {
  start(2);
  const Exposed word(node(1), Data(8));
  const auto wakes = [](Context& sleeper, const std::function<void()>& cause) {
    do {
      sleeper.disarm();
      sleeper.arm();
    } while (sleeper.poll() || readable(sleeper.descriptor(), 100));
    cause();
    return readable(sleeper.descriptor(), 60000);
  };
  EXPECT_TRUE(wakes(*node(0).context, [&] { EXPECT_EQ(node(0).to(1).reserve(8192), nullptr); }));
  reach(0, 1);
  EXPECT_TRUE(wakes(*node(1).context, [&] { EXPECT_EQ(node(0).to(1).send(1, {}, nullptr, 0), Post::done); }));
  EXPECT_TRUE(wakes(*node(0).context, [&] {
    EXPECT_EQ(node(0).to(1).rdma()->fetch_add(word.at(0), 1, nullptr, completion), Post::posted);
  }));
  finish();
}

TEST_F(LabConnect, HandshakesAreRepeated) {
  start(2);
  reach(0, 1);  // Neighbours are resolved while that still works.
  const Data payload(8192);
  const auto send_long = [&] {
    return node(0).service_context->endpoint(1).send(1, {}, payload.data(), payload.size());
  };
  {
    const Netem silence("loss 100%");
    EXPECT_EQ(send_long(), Post::retry);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(send_long(), Post::retry);
  }
  insist(send_long);
}

TEST_F(LabConnect, DataSurvivesABadNetwork) {
  start(4, {{"verbs_ack_timeout", "15"}, {"verbs_receive_buffers", "16"}});
  const Exposed word(node(0), Data(8));
  const Netem faults("loss 4% corrupt 2%", "delay 1ms duplicate 4% reorder 10%");
  for (std::uint64_t i = 0; i < 20; ++i) {
    for (Peer from = 1; from < 4; ++from) {
      send(from, 0, i, 400 * i);
      insist([&] { return node(from).to(0).rdma()->fetch_add(word.at(0), 1, nullptr, completion); });
    }
  }
  for (std::uint64_t i = 0; i < 20; ++i) {
    for (Peer from = 1; from < 4; ++from) receive(0, from, i, 400 * i);
  }
  finish();
  EXPECT_EQ(load<std::uint64_t>(word.data.data()), 60U);
}

TEST_F(LabConnect, CreditsForAFinishedPeerDoNoHarm) {
  start(2, {{"verbs_ack_timeout", "14"}, {"verbs_receive_buffers", "8"}, {"verbs_queue_depth", "4"}});
  reach(0, 1);
  for (std::uint64_t i = 0; i < 2; ++i) send(0, 1, i);
  until([&] { return node(0).context->drained(); });
  node(1).netmod->expect_departures();
  nodes[0].reset();
  node(1).attentive = true;
  for (std::uint64_t i = 0; i < 2; ++i) receive(1, 0, i);
  EXPECT_TRUE(node(1).context->drained());
  // The credits fail after seven tries of 67 ms.
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  until([&] { return std::chrono::steady_clock::now() > end; });
  EXPECT_TRUE(node(1).context->drained());
}

class LabFailure : public Rig {
 protected:
  void ends_with(const char* message, const Values& values, const std::function<void()>& fault) {
    start(2, values);
    fault();
    until([&] { return !node(0).failures.empty(); });
    const Failure failure = std::exchange(node(0).failures, {})[0];
    EXPECT_NE(failure.reason.find(message), std::string::npos) << failure.reason;
    EXPECT_EQ(node(0).to(failure.peer).send(0, {}, nullptr, 0), Post::failed);
  }
};

TEST_F(LabFailure, AClosedEndpointGivesItsQueuePairBack) {
  start(2);
  reach(0, 1);
  const int before = queue_pairs();
  node(0).to(1).close();
  until([&] { return queue_pairs() == before - 1; });
}

TEST_F(LabFailure, ASilentPeer) {
  ends_with("rank 1 has not answered over rxe0:1 for 1 s", {{"verbs_connect_timeout", "1"}}, [&] {
    nodes[1].reset();
    node(0).to(1).reserve(8192);
  });
}

TEST_F(LabFailure, APeerThatLeavesADatagramUnanswered) {
  ends_with("rank 1 has not answered over rxe0:1 for 1 s", {{"verbs_connect_timeout", "1"}}, [&] {
    nodes[1].reset();
    send(0, 1, 1);
  });
}

TEST_F(LabFailure, ASilentPeerOfLibrdmacm) {
  ends_with("rank 1 has not answered over rxe0:1 for 1 s",
            {{"verbs_connect_timeout", "1"}, {"verbs_connect", "rdmacm"}}, [&] {
              nodes[1].reset();
              node(0).to(1).reserve(8);
            });
}

TEST_F(LabFailure, APeerWithoutADevice) {
  ends_with("rank 7 over rxe0:1: that rank has no RDMA device", {}, [&] { node(0).to(7); });
}

TEST_F(LabFailure, AMessageToAPeerThatIsGone) {
  ends_with("rank 1 has not answered over rxe0:1 for 1 s",
            {{"verbs_ack_timeout", "14"}, {"verbs_connect_timeout", "1"}}, [&] {
              reach(0, 1);
              nodes[1].reset();
              send(0, 1, 1);
            });
}

TEST_F(LabFailure, ABrokenConnectionWithoutRecovery) {
  ends_with("rank 1 over rxe0:1 is broken: transport retry counter exceeded",
            {{"verbs_ack_timeout", "14"}, {"verbs_recovery", "off"}}, [&] {
              reach(0, 1);
              nodes[1].reset();
              send(0, 1, 1);
            });
}

TEST_F(LabFailure, AWriteToASource) {
  ends_with("rank 1 over rxe0:1 is broken: remote access error", {}, [&] {
    const Exposed source(node(1), Data(8), Access::source);
    EXPECT_EQ(reach(0, 1).put_copy(Data(8), source.at(0)), Post::done);
    until([&] { return !node(0).failures.empty(); });
  });
}

}  // namespace
}  // namespace rig
