#include "netmod/verbs/device.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "netmod/verbs/report.hpp"

namespace vb::netmod::verbs {
namespace {

TextSetting wanted_device{
    Category::verbs, "device", "", "a device or device:port, such as mlx5_0 or mlx5_0:1, or two with a comma",
    "The RDMA device, and a second for large messages. Unset: the nearest of the fastest active "
    "ports, and another that is as good."};
IntegerSetting stripe_size{
    Category::verbs,
    "verbs_stripe_size",
    128 << 10,
    {0, 1 << 30},
    "Longer messages are read in pieces of this size, through two adapters in turn. 0 uses one adapter."};
IntegerSetting gid_index{
    Category::verbs, "verbs_gid_index", -1, {-1, 255}, "The port's GID; -1 prefers RoCE v2 over IPv4."};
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

constexpr int most_reads = 16;

bool is_near(const ibv_device& device) {
  std::string mask;
  std::getline(std::ifstream(std::string(device.ibdev_path) + "/device/local_cpus"), mask);
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 && shares_cpu(mask, cpus);
}

// Lists every port of the host, and keeps their devices open until one is chosen.
struct PortList {
  PortList() {
    int count = 0;
    const Owned<ibv_device*> list(ibv_get_device_list(&count));
    for (int i = 0; list && i < count; ++i) add(*list.get()[i]);
  }
  void add(ibv_device& device) {
    Port port{.device = ibv_get_device_name(&device), .near = is_near(device)};
    Owned<ibv_context> context(ibv_open_device(&device));
    ibv_device_attr attributes{};
    if (const int error = context ? ibv_query_device(context.get(), &attributes) : errno) {
      port.problem =
          fmt::format("cannot be opened ({}); check the rights on /dev/infiniband", errno_text(error));
    } else if (device.transport_type != IBV_TRANSPORT_IB || attributes.max_srq == 0) {
      port.problem = "is not an InfiniBand or RoCE device with shared receive queues";
    }
    if (!port.problem.empty()) return ports.push_back(port);
    for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
      Port& added = ports.emplace_back(port);
      added.number = number;
      if (ibv_query_port(context.get(), number, &added.attributes) != 0 ||
          added.attributes.state != IBV_PORT_ACTIVE) {
        added.problem =
            fmt::format("is not active ({}); check its link{}", ibv_port_state_str(added.attributes.state),
                        added.ethernet() ? "" : " and the subnet manager");
      }
    }
    contexts.push_back(std::move(context));
  }
  Owned<ibv_context> take(const Port& port) {
    return std::move(*std::ranges::find_if(
        contexts, [&](const auto& each) { return each && each->device->name == port.device; }));
  }

  std::vector<Port> ports;
  std::vector<Owned<ibv_context>> contexts;
};

ibv_gid_entry find_gid(const Device& device, const Port& port) {
  // The call fails unless the entries of all ports fit.
  std::vector<ibv_gid_entry> table(std::size_t{device.attributes.phys_port_cnt} *
                                   std::max(port.attributes.gid_tbl_len, 256));
  const ssize_t count = ibv_query_gid_table(device.context.get(), table.data(), table.size(), 0);
  if (count < 0) check(static_cast<int>(-count), "ibv_query_gid_table");
  table.resize(count);
  if (const auto* entry = choose_gid(table, port.number, static_cast<int>(gid_index.get()))) return *entry;
  std::vector<std::string> indices;
  for (const ibv_gid_entry& entry : table) {
    if (entry.port_num == port.number) indices.push_back(std::to_string(entry.gid_index));
  }
  if (indices.empty()) throw_setup_error("{} has no GID; give its network interface an address", device.name);
  throw_setup_error("{} is {}, but the GIDs of {} are {}", gid_index.variable(), gid_index.get(), device.name,
                    join(indices));
}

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
  const ibv_gid_entry gid = find_gid(device, port);
  const int usual_class = gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? 106 : 0;
  device.pkey_index = find_pkey(device, port);
  device.route = {port.number, static_cast<std::uint8_t>(gid.gid_index),
                  static_cast<std::uint8_t>(service_level.get()),
                  static_cast<std::uint8_t>(traffic_class.get() < 0 ? usual_class : traffic_class.get())};
  device.location = {.gid = gid.gid,
                     .lid = port.attributes.lid,
                     .mtu = static_cast<std::uint8_t>(port.attributes.active_mtu),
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
  VB_LOG(device,
         "{} is open: firmware {}, GID index {} of type {}, LID {}, pkey index {}, MTU {}; it allows {} "
         "queue pairs, "
         "{} requests on each and {} scatter entries; in use are {} scatter entries, {} reads in flight, "
         "atomics {}",
         device.name, std::string(most.fw_ver), gid.gid_index,
         gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2"
         : port.ethernet()                    ? "RoCE v1"
                                              : "InfiniBand",
         port.attributes.lid, device.pkey_index, 128 << port.attributes.active_mtu, most.max_qp,
         most.max_qp_wr, most.max_sge, device.capabilities.max_segments, device.location.reads,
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

void add_second_rail(Device& device, PortList& port_list, const Port& port) {
  try {
    device.second_rail = open_port(port_list, port);
  } catch (const std::runtime_error& error) {
    VB_LOG(device, "{} cannot be a second rail: {}", port.name(), error.what());
    // A second adapter that the user did not name may well lack an address or the partition, which is no
    // error.
    if (Device::named()) throw;
    return;
  }
  const Capabilities& other = device.second_rail->capabilities;
  device.capabilities.max_segments = std::min(device.capabilities.max_segments, other.max_segments);
  device.capabilities.max_transfer = std::min(
      {device.capabilities.max_transfer, other.max_transfer, std::max(stripe_size.size(), max_payload)});
}

}  // namespace

bool Device::named() { return !wanted_device.get().empty(); }

std::shared_ptr<Device> Device::open(std::string& why_not) {
  PortList port_list;
  for (const Port& each : port_list.ports) {
    VB_LOG(device, "{} {}", each.name(),
           !each.problem.empty() ? each.problem
                                 : fmt::format("is active at {} Gb/s, and is {} this rank's processors",
                                               each.gigabits(), each.near ? "near" : "far from"));
  }
  const std::vector<std::string> names = split(wanted_device.get());
  const Port* port = choose_port(port_list.ports, names.empty() ? "" : names[0], why_not);
  const Port* other_rail =
      port != nullptr && names.empty() ? choose_second_rail(port_list.ports, *port) : nullptr;
  if (port != nullptr && names.size() > 1) {
    why_not = "it may name two ports at most, of one kind and on different devices";
    other_rail = choose_port(port_list.ports, names[1], why_not);
    if (names.size() > 2 || other_rail == nullptr || other_rail->device == port->device ||
        other_rail->ethernet() != port->ethernet())
      port = nullptr;
  }
  if (port == nullptr && named()) {
    throw_setup_error("{} is \"{}\", but {}; change or unset it", wanted_device.variable(),
                      wanted_device.get(), why_not);
  }
  if (port == nullptr) return nullptr;
  // Where fork does not copy pinned pages, the parent could lose them to the child.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  const auto device = open_port(port_list, *port);
  if (other_rail != nullptr && stripe_size.get() != 0) add_second_rail(*device, port_list, *other_rail);
  return device;
}

std::vector<std::string> describe_devices() {
  std::vector<std::string> lines;
  for (const PortList port_list; const Port& port : port_list.ports) {
    lines.push_back(!port.problem.empty() ? port.name() + " " + port.problem
                                          : fmt::format("{} is active: {}, {} Gb/s, MTU {}", port.name(),
                                                        port.ethernet() ? "RoCE" : "InfiniBand",
                                                        port.gigabits(), 128 << port.attributes.active_mtu));
  }
  std::string why_not;
  try {
    if (const auto device = Device::open(why_not)) {
      lines.push_back(fmt::format("using {}: GID index {}, pkey index {}, {} scatter entries, atomics {}",
                                  device->name, device->route.gid_index, device->pkey_index,
                                  device->capabilities.max_segments,
                                  device->capabilities.atomics ? "on" : "off"));
      if (device->second_rail)
        lines.back() += fmt::format("; {} shares large messages", device->second_rail->name);
      return lines;
    }
  } catch (const std::runtime_error& error) {
    why_not = error.what();
  }
  lines.push_back("using none: " + why_not);
  return lines;
}

}  // namespace vb::netmod::verbs
