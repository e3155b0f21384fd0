// InfiniBand's addressing cannot run in the lab, so its rules are held here.
#include "netmod/verbs/addressing.hpp"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <map>
#include <vector>

namespace {

using namespace vb::netmod::verbs;

Port port(std::string device, int number, int link_layer, bool near, int speed = 32,
          std::string problem = "") {
  Port made{std::move(device), static_cast<std::uint8_t>(number), {}, near, std::move(problem)};
  made.attributes.link_layer = link_layer;
  made.attributes.active_width = 2;
  made.attributes.active_speed = speed;
  return made;
}

std::string chosen(const std::vector<Port>& ports, std::string_view wanted = "") {
  std::string why_not;
  const Port* best = choose_port(ports, wanted, why_not);
  return best != nullptr ? best->name() : why_not;
}

ibv_gid gid(const char* text) {
  ibv_gid made{};
  inet_pton(AF_INET6, text, made.raw);
  return made;
}

constexpr int infiniband = IBV_LINK_LAYER_INFINIBAND, ethernet = IBV_LINK_LAYER_ETHERNET;

TEST(Addressing, PrefersInfiniBandThenSpeedThenNearness) {
  EXPECT_EQ(port("a", 1, infiniband, false).gigabits(), 100);
  EXPECT_EQ(chosen({port("a", 1, ethernet, true, 64), port("b", 1, infiniband, false)}), "b:1");
  EXPECT_EQ(chosen({port("a", 1, infiniband, true), port("b", 1, infiniband, false, 64)}), "b:1");
  EXPECT_EQ(chosen({port("a", 1, infiniband, false), port("b", 1, infiniband, true)}), "b:1");
  EXPECT_EQ(chosen({port("a", 1, infiniband, true, 64, "is down"), port("a", 2, ethernet, false)}), "a:2");
}

Port roce(std::string device, const char* address, int speed = 32) {
  Port made = port(std::move(device), 1, ethernet, true, speed);
  made.gid = {.gid = gid(address), .gid_type = IBV_GID_TYPE_ROCE_V2};
  return made;
}

TEST(Addressing, PrefersAnAddressToSpeed) {
  for (const char* own_making : {"fe80::1", "::ffff:169.254.0.1"}) {
    EXPECT_EQ(chosen({roce("a", own_making, 64), roce("b", "::ffff:10.0.0.1")}), "b:1");
    EXPECT_EQ(chosen({roce("a", own_making)}), "a:1");
  }
  EXPECT_EQ(chosen({roce("a", "2001:db8::1"), roce("b", "::ffff:10.0.0.1")}), "b:1");
  EXPECT_EQ(chosen({roce("a", "2001:db8::1", 64), roce("b", "::ffff:10.0.0.1")}), "a:1");
}

std::string dealt(const std::vector<Port>& ports, std::size_t local_rank, std::size_t local_ranks = 128) {
  std::string devices;
  for (const Port* rail : deal_rails(best_ports(ports), local_rank, local_ranks).ports)
    devices += rail->device;
  return devices;
}

TEST(Addressing, TheSecondAdapterIsAnotherDeviceThatIsAsGood) {
  std::vector ports{port("a", 1, infiniband, true),    port("a", 2, infiniband, true),
                    port("far", 1, infiniband, false), port("slow", 1, infiniband, true, 16),
                    port("roce", 1, ethernet, true),   port("down", 1, infiniband, true, 32, "is down")};
  EXPECT_EQ(dealt(ports, 0), "afar");
  ports.push_back(port("b", 1, infiniband, true));
  EXPECT_EQ(dealt(ports, 0), "ab");
}

// How often each adapter is a first rail and a later one. No rank may stripe over one that is far from it.
std::map<std::string, std::pair<int, int>> uses(int sockets, int adapters_each, int ranks_each, bool cyclic) {
  std::map<std::string, std::pair<int, int>> counts;
  for (int rank = 0; rank < sockets * ranks_each; ++rank) {
    const int socket = cyclic ? rank % sockets : rank / ranks_each;
    std::vector<Port> ports;
    ports.reserve(std::size_t{1} * sockets * adapters_each);
    for (int i = 0; i < sockets * adapters_each; ++i)
      ports.push_back(port(std::to_string(i), 1, infiniband, i / adapters_each == socket));
    const auto [rails, stripes] = deal_rails(best_ports(ports), rank, std::size_t{1} * sockets * ranks_each);
    EXPECT_TRUE(rails[0]->near);
    ++counts[rails[0]->device].first;
    EXPECT_GE(rails.size(), 2U);
    // A far adapter only stands by.
    EXPECT_EQ(stripes, adapters_each > 1);
    for (const Port* other : std::span(rails).subspan(1)) {
      EXPECT_NE(other, rails[0]);
      EXPECT_EQ(other->near, stripes);
      if (stripes) ++counts[other->device].second;
    }
  }
  return counts;
}

TEST(Addressing, DealsAdaptersEvenlyHoweverRanksArePlaced) {
  for (const auto& [sockets, each] :
       {std::pair{1, 8}, {1, 3}, {2, 1}, {2, 2}, {2, 3}, {2, 4}, {4, 2}, {8, 1}}) {
    for (const int ranks_for_adapter : {1, 3, 16}) {
      for (const bool cyclic : {false, true}) {
        const auto counts = uses(sockets, each, each * ranks_for_adapter, cyclic);
        EXPECT_EQ(std::ssize(counts), sockets * each);
        for (const auto& [device, count] : counts) {
          EXPECT_EQ(count, std::pair(ranks_for_adapter, each > 1 ? ranks_for_adapter : 0))
              << sockets << " sockets with " << each << ", cyclic " << cyclic;
        }
      }
    }
  }
}

TEST(Addressing, FewRanksUseEveryAdapter) {
  for (const auto& [sockets, each] : {std::pair{1, 8}, {1, 3}, {1, 5}, {2, 3}, {2, 4}, {4, 2}}) {
    for (int ranks_each = 1; ranks_each < each; ++ranks_each) {
      for (const bool cyclic : {false, true}) {
        EXPECT_EQ(std::ssize(uses(sockets, each, ranks_each, cyclic)), sockets * each)
            << sockets << " sockets with " << each << " and " << ranks_each << " ranks, cyclic " << cyclic;
      }
    }
  }
  std::vector<Port> ports;
  for (const char name : std::string("abcdefghi")) ports.push_back(port({name}, 1, infiniband, true));
  EXPECT_EQ(dealt(ports, 0, 1), "abcdefgh");
  ports.pop_back();
  EXPECT_EQ(dealt(ports, 1, 7) + dealt(ports, 1, 8), "bcdefghabf");
}

TEST(Addressing, KeepsEachRailOnOneNetwork) {
  std::vector<Port> ports;
  for (const auto& [device, network] : {std::pair{"a", "2"}, {"b", "1"}, {"c", "3"}, {"d", "1"}, {"e", "2"}})
    ports.emplace_back(port(device, 1, infiniband, true)).network = network;
  EXPECT_EQ(dealt(ports, 0) + dealt(ports, 1) + dealt(ports, 2), "bacdecdec");
  EXPECT_EQ(dealt(ports, 0, 1), "bacde");
  // A rank on the other socket crosses over, since it could not reach the others otherwise.
  for (Port& each : ports) each.near = each.device == "c" || each.device == "e";
  EXPECT_EQ(dealt(ports, 0) + dealt(ports, 1), "becdec");
}

TEST(Addressing, OrdersNetworksByAddress) {
  std::vector ports{roce("a", "::ffff:10.0.10.1"), roce("b", "::ffff:10.0.9.1")};
  ports[0].network = "10.0.10.0/24";
  ports[1].network = "10.0.9.0/24";
  EXPECT_EQ(dealt(ports, 0), "ba");
}

TEST(Addressing, DoubtsFabricsThatHaveOnlyDefaults) {
  const auto doubts = [](const char* address, int manager) {
    Port made = port("a", 1, infiniband, true);
    made.gid.gid = gid(address);
    made.attributes.sm_lid = manager;
    return may_be_separate_fabrics(std::array<const Port*, 1>{&made});
  };
  EXPECT_TRUE(doubts("fe80::5", 1));
  EXPECT_FALSE(doubts("fe80::5", 7));
  EXPECT_FALSE(doubts("fe80:0:0:1::5", 1));
}

TEST(Addressing, ReadsSubnets) {
  EXPECT_EQ(Subnet::parse(" 10.1.255.3 / 17")->text(), "10.1.128.0/17");
  EXPECT_EQ(Subnet::parse("FD00:2::1/64")->text(), "fd00:2::/64");
  EXPECT_EQ(Subnet::parse("10.1.2.3")->text(), "10.1.2.3");
  EXPECT_TRUE(Subnet::parse("10.1.128.0/17")->contains(gid("::ffff:10.1.200.9")));
  EXPECT_FALSE(Subnet::parse("10.1.128.0/17")->contains(gid("::ffff:10.1.127.9")));
  EXPECT_FALSE(Subnet::parse("0.0.0.0/0")->contains(gid("fe80::1")));
  for (const char* wrong : {"", "10", "10.1/16", "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/-1", "::/129", "eth0"})
    EXPECT_FALSE(Subnet::parse(wrong)) << wrong;
}

TEST(Addressing, TellsNetworksApart) {
  const Subnet own = *Subnet::parse("10.1.2.3/24");
  const std::vector routed{*Subnet::parse("10.9.0.0/16"), *Subnet::parse("10.0.0.0/8")};
  EXPECT_EQ(network_of(roce("a", "::ffff:10.1.2.3"), {}, own), "10.1.2.0/24");
  EXPECT_EQ(network_of(roce("a", "::ffff:10.1.2.3"), routed, own), "10.0.0.0/8");
  EXPECT_NE(network_of(roce("a", "fe80::1"), {}, own), network_of(roce("b", "fe80::2"), {}, own));
  const auto of = [](const char* address, int manager) {
    Port made = port("a", 1, infiniband, true);
    made.gid.gid = gid(address);
    made.attributes.sm_lid = manager;
    return network_of(made, {}, {});
  };
  EXPECT_EQ(of("fe80::1", 1), of("fe80::2", 1));
  EXPECT_NE(of("fe80::1", 1), of("fe80::2", 7));
  EXPECT_NE(of("fe80::1", 1), of("fe80:0:0:1::2", 1));
}

TEST(Addressing, FindsANamedPortOrSaysWhyNot) {
  const std::vector ports{port("mlx5_0", 1, infiniband, true), port("mlx5_0", 2, infiniband, false),
                          port("mlx5_1", 1, infiniband, false, 32, "is down")};
  EXPECT_EQ(chosen(ports, "mlx5_0"), "mlx5_0:1");
  EXPECT_EQ(chosen(ports, "MLX5_0 : 2"), "mlx5_0:2");
  EXPECT_EQ(chosen(ports, "mlx5_1"), "mlx5_1:1 is down");
  for (const char* wrong : {"mlx5", "mlx5_0:3", "mlx5_0:", "mlx5_0:257", "mlx5_0,mlx5_1"}) {
    EXPECT_EQ(chosen(ports, wrong),
              "this host has no such RDMA device or port, only mlx5_0:1, mlx5_0:2, mlx5_1:1");
  }
  EXPECT_EQ(chosen({}, "mlx5_0"), "this host has no RDMA device");
}

TEST(Addressing, ReadsCpuMasks) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(41, &cpus);
  EXPECT_TRUE(shares_cpu("0200,00000000\n", cpus));
  EXPECT_FALSE(shares_cpu("fdff,ffffffff", cpus));
  EXPECT_FALSE(shares_cpu("", cpus));
}

TEST(Addressing, RanksGids) {
  std::vector<ibv_gid_entry> table{{gid("::ffff:10.0.0.9"), 9, 2, IBV_GID_TYPE_ROCE_V2},
                                   {gid("::ffff:10.0.0.1"), 0, 1, IBV_GID_TYPE_ROCE_V1},
                                   {gid("fe80::1"), 1, 1, IBV_GID_TYPE_ROCE_V2},
                                   {gid("2001:db8::1"), 4, 1, IBV_GID_TYPE_ROCE_V2},
                                   {gid("::ffff:10.0.0.1"), 7, 1, IBV_GID_TYPE_ROCE_V2}};
  EXPECT_EQ(choose_gid(table, 1, 1)->gid_index, 1U);
  EXPECT_EQ(choose_gid(table, 1, 9), nullptr);
  const std::vector subnets{*Subnet::parse("2001:db8::/32")};
  EXPECT_EQ(choose_gid(table, 1, -1, subnets)->gid_index, 4U);
  EXPECT_EQ(choose_gid(table, 1, 7, subnets), nullptr);
  for (const unsigned best : {7, 4, 1, 0}) {
    EXPECT_EQ(choose_gid(table, 1, -1)->gid_index, best);
    table.pop_back();
  }
  EXPECT_EQ(choose_gid(table, 1, -1), nullptr);
  table = {{gid("fe80::1"), 0, 1, IBV_GID_TYPE_IB}, {gid("fe80::2"), 1, 1, IBV_GID_TYPE_IB}};
  EXPECT_EQ(choose_gid(table, 1, -1)->gid_index, 0U);
}

TEST(Addressing, PrefersFullMembership) {
  const std::vector<std::uint16_t> table{0x7fff, 0x8000, 0x0002, 0x8001, 0x8002, 0};
  EXPECT_EQ(choose_pkey(table, 0), 3);
  EXPECT_EQ(choose_pkey(table, 0x0002), 4);
  EXPECT_EQ(choose_pkey(table, 0xffff), 0);
  EXPECT_EQ(choose_pkey(table, 0x8003), std::nullopt);
}

TEST(Addressing, AddsAGlobalRouteOnlyWhereNeeded) {
  const Location here{.gid = gid("fe80::1"), .lid = 3};
  const Location there{.gid = gid("fe80::2"), .lid = 17};
  const Route route{.port = 2, .gid_index = 5, .service_level = 4, .traffic_class = 106};
  const ibv_ah_attr local = path_between(here, there, route);
  EXPECT_EQ(std::tuple(local.is_global, local.dlid, local.sl, local.port_num), std::tuple(0, 17, 4, 2));

  const ibv_ah_attr routed = path_between(here, {.gid = gid("fec0::2")}, route);
  EXPECT_EQ(
      std::tuple(routed.is_global, routed.grh.sgid_index, routed.grh.traffic_class, routed.grh.hop_limit),
      std::tuple(1, 5, 106, 255));
  EXPECT_EQ(routed.grh.dgid.raw[1], 0xc0);
  EXPECT_TRUE(path_between({.gid = here.gid, .needs_grh = 1}, there, route).is_global);
  EXPECT_TRUE(path_between(here, {.gid = there.gid, .needs_grh = 1}, route).is_global);
  EXPECT_TRUE(path_between({.gid = here.gid, .ethernet = 1}, there, route).is_global);
}

}  // namespace
