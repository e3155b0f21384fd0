// Choosing a port, a GID, a partition and a path. Pure functions, so that InfiniBand's rules can be tested
// on a machine without it.
#pragma once

#include <infiniband/verbs.h>
#include <sched.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace vb::netmod::verbs {

struct Port {
  std::string device;
  std::uint8_t number = 0;
  ibv_port_attr attributes{};
  bool near = false;    // To the cores that this process may run on.
  std::string problem;  // Why it cannot be used; empty if it can.

  bool ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  double gigabits() const;
  std::string name() const;
};

// `wanted` is blank, a device or device:port. Null, and `why_not`, if no port will do.
const Port* choose_port(std::span<const Port> ports, std::string_view wanted, std::string& why_not);
// A port of another device that is as good as `first`, if there is one.
const Port* choose_second_rail(std::span<const Port> ports, const Port& first);
// Whether a mask as sysfs writes it ("ff00,0000ff00") names one of `cpus`.
bool shares_cpu(std::string_view mask, const cpu_set_t& cpus);
// `wanted` is an index, or -1 for the best entry. Null if the port has none such.
const ibv_gid_entry* choose_gid(std::span<const ibv_gid_entry> table, unsigned port, int wanted);
// An index into `table`, which is in host order. `wanted` is a partition, or 0 for any.
std::optional<std::uint16_t> choose_pkey(std::span<const std::uint16_t> table, std::uint16_t wanted);

// Where a process's port is. It is published, so it has no padding.
struct Location {
  ibv_gid gid;
  std::uint16_t lid;
  std::uint8_t mtu;  // An ibv_mtu.
  std::uint8_t ethernet, needs_grh;
  std::uint8_t reads;  // Reads and atomics that it serves at once on one queue pair.
  std::uint16_t unused;
};
// What the sender alone decides about a path.
struct Route {
  std::uint8_t port, gid_index, service_level, traffic_class;
};
ibv_ah_attr path_between(const Location& from, const Location& to, Route route);

}  // namespace vb::netmod::verbs
