// InfiniBand's addressing cannot run in the lab, so its rules are held here.
#include "netmod/verbs/addressing.hpp"

#include <arpa/inet.h>
#include <gtest/gtest.h>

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

TEST(Addressing, TheSecondAdapterIsAnotherDeviceThatIsAsGood) {
  constexpr int ib = IBV_LINK_LAYER_INFINIBAND;
  std::vector ports{port("a", 1, ib, true),
                    port("a", 2, ib, true),
                    port("far", 1, ib, false),
                    port("slow", 1, ib, true, 16),
                    port("roce", 1, IBV_LINK_LAYER_ETHERNET, true),
                    port("down", 1, ib, true, 32, "is down")};
  EXPECT_EQ(choose_second_rail(ports, ports[0]), nullptr);
  ports.push_back(port("b", 1, ib, true));
  EXPECT_EQ(choose_second_rail(ports, ports[0]), &ports.back());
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
