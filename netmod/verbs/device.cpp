#include "netmod/verbs/device.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "netmod/verbs/port_list.hpp"

namespace vb::netmod::verbs {
namespace {

IntegerSetting stripe_size{Category::verbs,
                           "verbs_stripe_size",
                           128 << 10,
                           {0, 1 << 30},
                           "Longer messages are read in pieces of this size, through a rank's adapters in "
                           "turn. 0 uses one adapter."};
IntegerSetting max_rails{Category::verbs,
                         "verbs_max_rails",
                         Rails::most,
                         {1, Rails::most},
                         "The most adapters that one rank uses."};
IntegerSetting mtu_limit{Category::verbs,
                         "verbs_mtu",
                         4096,
                         {256, 4096},
                         "Most payload bytes in a packet, rounded down to a power of two. Lower it if a "
                         "switch carries less than the ports do."};
TextSetting wanted_pkey{Category::verbs, "verbs_pkey", "", "a hexadecimal partition key, such as 0x8001",
                        "The partition. Unset: the first of which the port is a full member."};
IntegerSetting service_level{
    Category::verbs, "verbs_service_level", 0, {0, 15}, "The service level of all RDMA traffic."};
IntegerSetting traffic_class{Category::verbs,
                             "verbs_traffic_class",
                             -1,
                             {-1, 255},
                             "The traffic class of all RDMA traffic; -1 is 106 on RoCE v2, otherwise 0."};
// With these two defaults an mlx5 send slot stays within its smallest size, 256 bytes.
IntegerSetting max_inline{Category::verbs,
                          "verbs_max_inline",
                          188,
                          {0, most_inline},
                          "Most bytes that are copied into a work request."};
IntegerSetting max_segments{Category::verbs,
                            "verbs_max_segments",
                            12,
                            {1, most_segments},
                            "Most scatter entries in one work request."};
IntegerSetting max_transfer{
    Category::verbs, "verbs_max_transfer", 1 << 30, {1024, 1 << 30}, "Most bytes in one RDMA read or write."};
FlagSetting use_atomics{Category::verbs, "verbs_atomics", true,
                        "Use the adapter's atomic operations, if it has them."};
FlagSetting use_extended{Category::verbs, "verbs_extended", true,
                         "Post through ibv_wr_* and poll through ibv_cq_ex, if the provider has them."};

constexpr int most_reads = 16;

std::uint16_t find_pkey(const Device& device, const Port& port) {
  std::uint16_t wanted = 0;
  if (const std::string text = lower(wanted_pkey.get()); !text.empty()) {
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + (text.starts_with("0x") ? 2 : 0), end, wanted, 16).ptr != end ||
        wanted == 0) {
      throw_setup_error("{} is \"{}\"; set it to {}", wanted_pkey.variable(), wanted_pkey.get(),
                        wanted_pkey.accepted_text());
    }
  }
  std::vector<std::uint16_t> table(port.attributes.pkey_tbl_len);
  std::vector<std::string> known;
  for (std::size_t index = 0; index < table.size(); ++index) {
    __be16 pkey = 0;
    if (ibv_query_pkey(device.context.get(), port.number, static_cast<int>(index), &pkey) != 0) continue;
    table[index] = ntohs(pkey);
    if ((table[index] & 0x7fff) != 0) known.push_back(fmt::format("{:#06x}", table[index]));
  }
  if (const auto index = choose_pkey(table, wanted)) return *index;
  if (known.empty()) throw_setup_error("{} is in no partition; check the subnet manager", device.name);
  throw_setup_error("{} is {}, but the partitions of {} are {}", wanted_pkey.variable(), wanted_pkey.get(),
                    device.name, join(known));
}

void configure(Device& device, const Port& port) {
  const ibv_device_attr& most = device.attributes;
  const ibv_gid_entry& gid = port.gid;
  const int usual_class = gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? 106 : 0;
  device.megabits = static_cast<std::uint32_t>(1000 * port.gigabits());
  device.port_mtu = 128U << port.attributes.active_mtu;
  const std::size_t mtu = std::min(device.port_mtu, mtu_limit.size());
  device.pkey_index = find_pkey(device, port);
  device.route = {port.number, static_cast<std::uint8_t>(gid.gid_index),
                  static_cast<std::uint8_t>(service_level.get()),
                  static_cast<std::uint8_t>(traffic_class.get() < 0 ? usual_class : traffic_class.get())};
  device.gid_index = device.route.gid_index;
  device.gid_type = gid.gid_type;
  device.location = {.gid = gid.gid,
                     .lid = port.attributes.lid,
                     .mtu = static_cast<std::uint8_t>(std::bit_width(mtu / 256)),
                     .ethernet = port.ethernet(),
                     .needs_grh = (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
                     .reads = static_cast<std::uint8_t>(
                         std::min({most.max_qp_rd_atom, most.max_qp_init_rd_atom, most_reads}))};
  device.capabilities = {
      .max_payload = max_payload,
      .max_segments =
          std::min<std::size_t>(max_segments.size(), std::max(1, std::min(most.max_sge, most.max_sge_rd))),
      .max_transfer = std::min<std::size_t>(max_transfer.size(), port.attributes.max_msg_sz),
      .atomics = use_atomics.get() && most.atomic_cap != IBV_ATOMIC_NONE};
  device.capabilities.max_eager = max_payload;
  device.inline_size = max_inline.size();
  device.tries_extended = use_extended.get();
  VB_LOG(device,
         "{} is open: firmware {}, GID index {} of type {}, LID {}, pkey index {}, MTU {}; it allows {} "
         "queue pairs, "
         "{} requests on each and {} scatter entries; in use are {} scatter entries, {} reads in flight, "
         "atomics {}",
         device.name, std::string(most.fw_ver), gid.gid_index,
         gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2"
         : port.ethernet()                    ? "RoCE v1"
                                              : "InfiniBand",
         port.attributes.lid, device.pkey_index, 128 << device.location.mtu, most.max_qp, most.max_qp_wr,
         most.max_sge, device.capabilities.max_segments, device.location.reads,
         device.capabilities.atomics ? "on" : "off");
}

std::shared_ptr<Device> open_port(PortList& port_list, const Port& port) {
  auto device = std::make_shared<Device>();
  device->name = port.name();
  device->context = port_list.take(port);
  device->pd = own(ibv_alloc_pd(device->context.get()), "ibv_alloc_pd");
  check(ibv_query_device(device->context.get(), &device->attributes), "ibv_query_device");
  configure(*device, port);
  return device;
}

// Returns false if the port cannot be used.
bool add_rail(Device& device, PortList& port_list, const Port& port, const Port& first) {
  try {
    device.other_rails.push_back(open_port(port_list, port));
  } catch (const std::runtime_error& error) {
    VB_LOG(device, "{} cannot be another rail: {}", port.name(), error.what());
    // An adapter that the user did not name may well lack the partition, which is no error.
    if (Device::named()) throw;
    return false;
  }
  Device& added = *device.other_rails.back();
  added.rail = device.other_rails.size();
  added.location.shares_network = port.network == first.network ? 1 : 0;
  if (!device.stripes) return true;
  Capabilities& common = device.capabilities;
  common.max_segments = std::min(common.max_segments, added.capabilities.max_segments);
  common.max_transfer = std::min(
      {common.max_transfer, added.capabilities.max_transfer, std::max(stripe_size.size(), max_payload)});
  return true;
}

}  // namespace

bool Device::named() { return PortList::named(); }

std::shared_ptr<Device> Device::open(std::string& why_not, std::size_t local_rank, std::size_t local_ranks) {
  PortList port_list;
  for (const Port& each : port_list.ports) {
    VB_LOG(device, "{} {}", each.name(),
           !each.problem.empty()
               ? each.problem
               : fmt::format("is active at {} Gb/s on {}, and is {} this rank's processors", each.gigabits(),
                             each.network, each.near ? "near" : "far from"));
  }
  const auto [ports, stripes] = port_list.rails(local_rank, local_ranks, why_not);
  if (ports.empty()) return nullptr;
  // Where fork does not copy pinned pages, the parent could lose them to the child.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  const auto device = open_port(port_list, *ports[0]);
  device->stripes = stripes;
  const std::size_t rails = stripe_size.get() != 0 ? std::min(ports.size(), max_rails.size()) : 1;
  for (std::size_t rail = 1; rail < rails; ++rail) {
    if (!add_rail(*device, port_list, *ports[rail], *ports[0])) break;
  }
  return device;
}

}  // namespace vb::netmod::verbs
