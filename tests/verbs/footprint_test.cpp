// What the channels of one rank hold after it has sent to all others of a large job. One UD queue pair plays
// all those peers. It tells them apart by their secrets.
#include <fstream>

#include "netmod/verbs/connector.hpp"
#include "runtime/channel.hpp"
#include "verbs/rig.hpp"

namespace rig {
namespace {

constexpr Peer ranks = 100'000, ranks_per_node = 128;

std::size_t resident_bytes() {
  std::ifstream status("/proc/self/status");
  std::size_t all = 0, kibibytes = 0;
  for (std::string word; status >> word;) {
    if ((word == "RssAnon:" || word == "RssShmem:") && status >> kibibytes) all += kibibytes << 10;
  }
  return all;
}

class Peers {
 public:
  Peers()
      : device_(open()),
        cq_(ibv_create_cq(device_->context.get(), 256, nullptr, nullptr, 0)),
        qp_(*device_, cq_.get(), {256, 256, 256}) {}

  // In the form of Connector::published_address. RoCE ignores the LID, which gives each node a port of its
  // own.
  std::string address_of(Peer peer) const {
    const verbs::Address address = own_address(peer);
    const std::array ud{address.ud, address.ud};
    return std::string(reinterpret_cast<const char*>(&address), sizeof address) + '\2' +
           std::string(reinterpret_cast<const char*>(&ud), sizeof ud);
  }
  void acknowledge() {
    for (ibv_wc done; ibv_poll_cq(cq_.get(), 1, &done) == 1; qp_.repost(done)) {
      const auto theirs = load<verbs::DatagramHeader>(qp_.received(done).data());
      const auto peer = static_cast<Peer>(theirs.secret);
      ibv_ah_attr route = device_->path_to(theirs.sender.location);
      // The kernel gives the neighbour's address a second to resolve, which a busy emulator can miss.
      for (int tries = 0; !path_ && tries < 10; ++tries)
        path_.reset(ibv_create_ah(device_->pd.get(), &route));
      ASSERT_TRUE(path_) << errno_text(errno);
      const verbs::DatagramHeader ack{
          .secret = theirs.sender.secret, .sender = own_address(peer), .from = peer, .ack = 1};
      qp_.send(path_.get(), theirs.sender.ud.qpn, bytes_of(ack));
      reached[peer] = true;
    }
  }
  std::vector<bool> reached = std::vector<bool>(ranks);

 private:
  static std::shared_ptr<verbs::Device> open() {
    std::string why_not;
    return verbs::Device::open(why_not);
  }
  verbs::Address own_address(Peer peer) const {
    verbs::Address address{device_->location, peer, qp_.qpn(), {qp_.qpn(), IBV_MTU_256}};
    address.location.lid = peer / ranks_per_node;
    return address;
  }

  std::shared_ptr<verbs::Device> device_;
  verbs::Owned<ibv_cq> cq_;
  verbs::Owned<ibv_ah> path_;
  verbs::UdQueuePair qp_;
};

TEST(LargeJob, ARankThatHasSentToAHundredThousand) {
  const With device(Values{{"device", "rxe0"}});
  Peers peers;
  const int connections = queue_pairs();
  const std::size_t before = resident_bytes();
  std::string why_not;
  const auto netmod =
      open_verbs({0, ranks, {}, 2, [&](Peer peer) { return peers.address_of(peer); }}, true, why_not);
  const runtime::Channel service(0, ranks, *netmod, nullptr);
  runtime::Channel channel(1, ranks, *netmod, nullptr);
  const std::size_t at_start = resident_bytes() - before;

  const Guard guard = channel.guard();
  const auto progress = [&] {
    peers.acknowledge();
    if (!channel.poll() && readable(netmod->service_descriptor(), 0)) netmod->serve();
  };
  for (Peer peer = 1; peer < ranks; ++peer) {
    while (!channel.vc(peer).try_send(runtime::Message::eager, Header{}, nullptr, 0)) progress();
  }
  while (!channel.drained()) progress();
  const std::size_t at_end = resident_bytes() - before;

  EXPECT_EQ(std::ranges::count(peers.reached, true), ranks - 1);
  EXPECT_EQ(queue_pairs(), connections);
  fmt::print("{} KiB at the start, {} KiB at the end, {} bytes for each peer\n", at_start >> 10, at_end >> 10,
             (at_end - at_start) / ranks);
  // docs/scaling.md shows what the rest of the 32 MiB is for.
  EXPECT_LE(at_end, 19.5 * (1 << 20));
}

}  // namespace
}  // namespace rig
