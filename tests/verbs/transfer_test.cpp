// Messages and RDMA, with the usual queues and with the least that a device might offer.
#include "verbs/rig.hpp"

namespace rig {
namespace {

const Values least{{"verbs_receive_buffers", "8"}, {"verbs_send_buffers", "2"}, {"verbs_queue_depth", "2"},
                   {"verbs_max_inline", "0"},      {"verbs_max_segments", "1"}, {"verbs_max_transfer", "4K"}};
const Values odd{{"verbs_receive_buffers", "19"}, {"verbs_send_buffers", "7"}, {"verbs_queue_depth", "5"}};

class AnyQueues : public Rig, public testing::WithParamInterface<Values> {};
INSTANTIATE_TEST_SUITE_P(Lab, AnyQueues, testing::Values(Values{}, least, odd));
using LabTransfer = Rig;

TEST_P(AnyQueues, MessagesKeepTheirOrderBothWays) {
  start(2, GetParam());
  const std::vector<std::size_t> sizes{0, 1, 8, 171, 172, 173, 4080, 4081, 8192, 33, 7};
  for (std::size_t i = 0; i < 66; ++i) {
    const std::size_t size = sizes[i % sizes.size()];
    send(0, 1, i, size);
    std::byte* place = nullptr;
    until([&] { return (place = node(1).to(0).reserve(i % 2 == 0 ? size : 8192)) != nullptr; });
    std::ranges::copy(pattern(size, i), place);
    ASSERT_EQ(node(1).to(0).commit(i % message_types, {i, size}, size), Post::done);
  }
  for (std::size_t i = 0; i < 66; ++i) {
    receive(1, 0, i, sizes[i % sizes.size()]);
    receive(0, 1, i, sizes[i % sizes.size()]);
  }
  until([&] { return node(0).context->drained() && node(1).context->drained(); });
}

TEST_P(AnyQueues, ALoneFloodStallsAndLetsRdmaPass) {
  start(2, GetParam());
  const Exposed window(node(1), pattern(64, 1));
  Rdma& rdma = reach(0, 1);
  std::uint64_t sent = 0;
  while (sent < 2) send(0, 1, sent++, 0);  // The second waits for the target's first grant of credits.
  for (bool stalled = false; !stalled;) {
    until([&] { return node(0).context->drained(); });
    const std::uint64_t before = sent;
    while (node(0).to(1).send(sent % message_types, {sent, 0}, nullptr, 0) == Post::done) ++sent;
    stalled = sent == before;
  }
  Data copy(64);
  insist([&] { return rdma.get_copy(copy, window.at(0), completion); });
  finish();
  EXPECT_EQ(copy, window.data);

  node(1).attentive = true;
  send(0, 1, sent, 0);
  for (std::uint64_t i = 0; i <= sent; ++i) receive(1, 0, i, 0);
}

TEST_P(AnyQueues, PutsAndGetsGatherAndScatter) {
  start(2, GetParam());
  const Capabilities& capabilities = node(0).netmod->capabilities();
  const std::size_t piece =
      std::min<std::size_t>(capabilities.max_transfer / capabilities.max_segments, 5000);
  const std::size_t size = piece * capabilities.max_segments;
  const Exposed window(node(1), Data(size + 8192));
  const Exposed source(node(0), pattern(2 * size, 2), Access::source);
  const Exposed sink(node(0), Data(2 * size), Access::destination);
  std::vector<Segment> from, to;
  Data packed, spread(2 * size);
  for (std::size_t at = 0; at < 2 * size; at += 2 * piece) {
    from.push_back(source.part(at, piece));
    to.push_back(sink.part(at + 1, piece));
    packed.insert(packed.end(), &source.data[at], &source.data[at + piece]);
    std::memcpy(&spread[at + 1], &source.data[at], piece);
  }
  Rdma& rdma = reach(0, 1);
  const Tally copied("verbs_bytes_copied"), moved("verbs_rdma_bytes");
  insist([&] { return rdma.put(from, window.at(0), completion); });
  insist([&] { return rdma.get(to, window.at(0), completion); });
  finish();
  EXPECT_TRUE(std::equal(packed.begin(), packed.end(), window.data.begin()));
  EXPECT_TRUE(sink.data == spread);
  EXPECT_EQ(copied(), 0U);
  EXPECT_EQ(moved(), 2 * size);

  for (const std::size_t length : {0, 1, 188, 189, 8192}) {
    Data back(length);
    insist([&] { return rdma.put_copy(pattern(length, length), window.at(3)); });
    insist([&] { return rdma.get_copy(back, window.at(3), completion); });
    finish();
    EXPECT_TRUE(back == pattern(length, length)) << length;
  }
}

TEST_P(AnyQueues, AtomicsFromAPeerAndByLoopbackLoseNothing) {
  start(2, GetParam());
  const Exposed word(node(1), Data(8));
  const std::array origins{&reach(0, 1), &reach(1, 1)};
  const Tally atomics("verbs_atomics");
  std::vector<std::uint64_t> seen(80);
  for (std::size_t i = 0; i < seen.size(); ++i) {
    insist([&] { return origins[i % 2]->fetch_add(word.at(0), 1, &seen[i], completion); });
  }
  finish();
  std::ranges::sort(seen);
  for (std::size_t i = 0; i < seen.size(); ++i) EXPECT_EQ(seen[i], i);

  Data unaligned(9);
  insist([&] { return origins[0]->compare_swap(word.at(0), 79, 5, nullptr, completion); });
  origins[0]->fence();
  insist([&] { return origins[0]->compare_swap(word.at(0), 80, 6, &unaligned[1], completion); });
  finish();
  EXPECT_EQ(load<std::uint64_t>(&unaligned[1]), 80U);
  EXPECT_EQ(load<std::uint64_t>(word.data.data()), 6U);
  EXPECT_EQ(atomics(), 82U);
}

TEST_F(LabTransfer, SettingsShrinkTheLimits) {
  Values values = least;
  values["verbs_atomics"] = "off";
  start(1, values);
  const Capabilities& capabilities = node(0).netmod->capabilities();
  EXPECT_EQ(std::tuple(capabilities.max_segments, capabilities.max_transfer, capabilities.atomics),
            std::tuple(1, 4096, false));
}

TEST_F(LabTransfer, QuietPeersCannotKeepAllSendBuffers) {
  start(7, {{"verbs_send_buffers", "12"}, {"verbs_receive_buffers", "16"}});
  for (Peer to = 1; to < 7; ++to) reach(0, to), node(to).attentive = true;
  for (std::uint64_t i = 0; i < 5; ++i) {
    for (Peer to = 1; to < 7; ++to) send(0, to, i, 1000), receive(to, 0, i, 1000);
  }
}

TEST_F(LabTransfer, AStreamSignalsOneSendInSixteenAtMost) {
  start(2);
  reach(0, 1);
  node(1).attentive = true;
  for (const std::size_t size : {8, 1000}) {
    const Tally signalled("verbs_signalled"), messages("verbs_messages"), registered("verbs_registrations");
    for (std::uint64_t i = 0; i < 320; ++i) send(0, 1, i, size);
    for (std::uint64_t i = 0; i < 320; ++i) receive(1, 0, i, size);
    EXPECT_LE(signalled(), 20U);
    EXPECT_EQ(messages(), 320U);
    EXPECT_EQ(registered(), 0U);
  }
}

class AnyFence : public Rig, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Lab, AnyFence, testing::Values("auto", "flag"));

// Soft-RoCE's responder keeps the order by itself, so the fence shows only in what a later put picks up.
TEST_P(AnyFence, AFenceKeepsAPutBehindAGet) {
  start(2, {{"verbs_fence", GetParam()}});
  const Tally fences("verbs_fences");
  constexpr std::size_t size = 64 << 10, tail = 1024;
  Rdma& rdma = reach(0, 1);
  for (std::uint64_t round = 0; round < 8; ++round) {
    const Exposed original(node(1), pattern(size, round)), echo(node(1), Data(tail));
    const Exposed relay(node(0), Data(size), Access::destination);
    const Segment all = relay.part(0, size), end = relay.part(size - tail, tail);
    EXPECT_EQ(rdma.get({&all, 1}, original.at(0), completion), Post::posted);
    rdma.fence();
    insist([&] { return rdma.put({&end, 1}, echo.at(0), completion); });
    EXPECT_EQ(rdma.flush(completion), Post::posted);
    finish();
    EXPECT_TRUE(std::equal(echo.data.begin(), echo.data.end(), original.data.end() - tail));
  }
  EXPECT_EQ(fences(), GetParam() == "flag" ? 8U : 0U);
}

TEST_F(LabTransfer, AFlushReadsOnlyWhenNothingElseWill) {
  start(2);
  const Exposed window(node(1), Data(16));
  Rdma& rdma = reach(0, 1);
  const Tally reads("verbs_flush_reads");
  EXPECT_EQ(rdma.flush(completion), Post::done);

  EXPECT_EQ(rdma.put_copy(bytes_of(std::uint64_t{7}), window.at(0)), Post::done);
  EXPECT_EQ(rdma.flush(completion), Post::posted);
  finish();
  EXPECT_EQ(load<std::uint64_t>(window.data.data()), 7U);
  EXPECT_EQ(rdma.flush(completion), Post::done);
  EXPECT_EQ(reads(), 1U);

  Completion other;
  EXPECT_EQ(rdma.put_copy(bytes_of(std::uint64_t{9}), window.at(0)), Post::done);
  EXPECT_EQ(rdma.fetch_add(window.at(8), 1, nullptr, other), Post::posted);
  EXPECT_EQ(rdma.flush(completion), Post::posted);
  finish();
  EXPECT_EQ(load<std::uint64_t>(window.data.data()), 9U);
  EXPECT_EQ(other.pending, 0U);
  EXPECT_EQ(reads(), 1U);
}

}  // namespace
}  // namespace rig
