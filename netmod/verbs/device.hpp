// The adapter and port that this process uses, and its limits after the settings have been applied.
#pragma once

#include <atomic>
#include <vector>

#include "netmod/netmod.hpp"
#include "netmod/verbs/addressing.hpp"
#include "netmod/verbs/key_table.hpp"
#include "netmod/verbs/owners.hpp"

namespace vb::netmod::verbs {

inline constexpr std::size_t max_payload = 8192;
inline constexpr std::size_t most_inline = 1024, most_segments = 64;

// An lkey or rkey has 32 bits. If the memory is registered on the second rail too, that key is the upper half
// of the Key.
inline Key joined_key(Key first, Key second) { return first | second << 32; }
inline Key second_rail_key(Key key) { return key >> 32; }

struct Device {
  // Whether the user has asked for a device by name.
  static bool named();
  // Returns null and sets `why_not` if no device is usable. Throws if the settings name one that is not
  // there. `local_rank` is this process's place among the job's `local_ranks` on this host.
  static std::shared_ptr<Device> open(std::string& why_not, std::size_t local_rank = 0,
                                      std::size_t local_ranks = 1);

  ibv_ah_attr path_to(const Location& peer) const {
    return path_between(location, peer, {route.port, gid_index, route.service_level, route.traffic_class});
  }
  bool is_soft_roce() const { return attributes.vendor_id == 0xffffff; }
  // Whether ibv_query_qp is known to give the next packet that a queue pair expects, and not its first.
  bool reports_live_psn() const { return is_soft_roce() || attributes.vendor_id == 0x2c9; }

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  std::string name;  // With the port.
  ibv_device_attr attributes{};
  Location location{};
  std::uint32_t megabits = 0;  // The rate of the port.
  std::size_t port_mtu = 0;  // The longest datagram that can arrive. A setting may make `location.mtu` less.
  Route route{};
  mutable std::atomic<std::uint8_t> gid_index{0};  // At first that of `route`. PortWatch keeps it current.
  std::uint32_t gid_type = 0;
  mutable KeyTable keys;
  std::uint16_t pkey_index = 0;
  Capabilities capabilities;
  std::uint32_t inline_size = 0;  // The inline size to ask for; a queue pair may get less.
  bool tries_extended = false;    // Whether to ask the provider for ibv_qp_ex and ibv_cq_ex.
  unsigned rail = 0;
  // The first rail lists the others. The second stands in if the first one's link fails. If the first
  // `stripes`, all take a share of long messages.
  std::vector<std::shared_ptr<Device>> other_rails;
  bool stripes = false;
};

}  // namespace vb::netmod::verbs
