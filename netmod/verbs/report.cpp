#include "netmod/verbs/report.hpp"

#include <algorithm>
#include <fstream>

#include "base/text.hpp"
#include "netmod/table.hpp"
#include "netmod/verbs/device.hpp"
#include "netmod/verbs/port_list.hpp"

namespace vb::netmod::verbs {
namespace {

std::string_view kind_of(const Port& port) { return port.ethernet() ? roce : infiniband; }

std::string sysfs_line(const Port& port, std::string_view file) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/sys/class/infiniband/{}/{}", port.device, file)), line);
  return line;
}

std::string describe_port(const Port& port) {
  if (!port.problem.empty()) return port.problem;
  return fmt::format("is active: {}, {} Gb/s, MTU {}, {}", kind_of(port), port.gigabits(),
                     128 << port.attributes.active_mtu,
                     port.has_address() ? "on " + port.network : "with no IP address but a link-local one");
}

}  // namespace

std::vector<std::string> describe_devices() {
  std::vector<std::string> lines;
  std::string why_not;
  try {
    for (const PortList port_list; const Port& port : port_list.ports)
      lines.push_back(port.name() + " " + describe_port(port));
    if (const auto device = Device::open(why_not)) {
      lines.push_back(
          fmt::format("using {}: GID index {}, pkey index {}, MTU {}, {} scatter entries, atomics {}",
                      device->name, device->route.gid_index, device->pkey_index, 128 << device->location.mtu,
                      device->capabilities.max_segments, device->capabilities.atomics ? "on" : "off"));
      for (const auto& other : device->other_rails)
        lines.back() +=
            fmt::format("; {} {}", other->name, device->stripes ? "shares large messages" : "stands by");
      return lines;
    }
  } catch (const std::runtime_error& error) {
    why_not = error.what();
  }
  lines.push_back("using none: " + why_not);
  return lines;
}

std::string inactive_ports() {
  std::vector<std::string> texts;
  for (const PortList port_list; const Port& port : port_list.ports) {
    if (port.number != 0 && port.attributes.state != IBV_PORT_ACTIVE)
      texts.push_back(port.name() + " " + port.problem);
  }
  return join(texts, "; ");
}

std::vector<std::string> tabulate_ports() {
  const PortList port_list;
  std::string why_not;
  const std::vector<const Port*> pool = port_list.pool(why_not);
  std::vector<std::string> lines;
  for (const Port& port : port_list.ports) {
    std::string unused = std::ranges::count(pool, &port) != 0 ? "" : describe_port(port);
    if (pool.empty() && port.problem.empty()) unused = "does not suit VERBENA_DEVICE: " + why_not;
    lines.push_back(fmt::format("{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}", port.name(), kind_of(port),
                                port.gigabits(), 128 << port.attributes.active_mtu, port.network,
                                sysfs_line(port, "fw_ver"), sysfs_line(port, "device/current_link_width"),
                                sysfs_line(port, "device/max_link_width"), unused));
  }
  return lines;
}

}  // namespace vb::netmod::verbs
