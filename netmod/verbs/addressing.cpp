#include "netmod/verbs/addressing.hpp"

#include <fmt/core.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <tuple>
#include <vector>

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace vb::netmod::verbs {
namespace {

bool is_named(const Port& port, std::string_view wanted) {
  const std::size_t colon = wanted.find(':');
  if (lower(trim(wanted.substr(0, colon))) != lower(port.device)) return false;
  return colon == std::string_view::npos || parse_integer(wanted.substr(colon + 1)) == port.number;
}

// A higher value is better. Locality comes last, so that ranks on different sockets do not choose different
// kinds of network.
auto preference(const Port& port) { return std::tuple(!port.ethernet(), port.gigabits(), port.near); }

int preference(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  const auto address = load<in6_addr>(entry.gid.raw);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return address.s6_addr[12] == 169 && address.s6_addr[13] == 254 ? 1 : 3;
  return IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2;
}

}  // namespace

double Port::gigabits() const {
  // Both fields have one bit set.
  constexpr std::array<double, 8> lanes{1, 4, 8, 12, 2};
  constexpr std::array<double, 8> per_lane{2.5, 5, 10, 10, 14, 25, 50, 100};
  if (attributes.active_width == 0 || attributes.active_speed == 0) return 0;
  return lanes[std::countr_zero(attributes.active_width)] *
         per_lane[std::countr_zero(attributes.active_speed)];
}

std::string Port::name() const { return number == 0 ? device : fmt::format("{}:{}", device, number); }

const Port* choose_port(std::span<const Port> ports, std::string_view wanted, std::string& why_not) {
  const Port* best = nullptr;
  std::vector<std::string> names;
  std::vector<std::string> problems;
  for (const Port& port : ports) {
    names.push_back(port.name());
    if (!wanted.empty() && !is_named(port, wanted)) continue;
    if (!port.problem.empty()) {
      problems.push_back(port.name() + " " + port.problem);
    } else if (best == nullptr || preference(port) > preference(*best)) {
      best = &port;
    }
  }
  if (best != nullptr) return best;
  if (ports.empty()) {
    why_not = "this host has no RDMA device";
  } else if (problems.empty()) {
    why_not = "this host has no such RDMA device or port, only " + join(names);
  } else {
    why_not = join(problems, "; ");
  }
  return nullptr;
}

const Port* choose_second_rail(std::span<const Port> ports, const Port& first) {
  const auto other_rail = std::ranges::find_if(ports, [&](const Port& port) {
    return port.problem.empty() && port.device != first.device && preference(port) == preference(first);
  });
  return other_rail != ports.end() ? &*other_rail : nullptr;
}

bool shares_cpu(std::string_view mask, const cpu_set_t& cpus) {
  constexpr std::size_t word_bits = 32;
  const std::vector<std::string> words = split(mask);
  std::size_t first_cpu = words.size() * word_bits;
  for (const std::string& text : words) {
    first_cpu -= word_bits;
    std::uint32_t word = 0;
    std::from_chars(text.data(), text.data() + text.size(), word, 16);
    for (; word != 0; word &= word - 1) {
      if (CPU_ISSET(first_cpu + std::countr_zero(word), &cpus)) return true;
    }
  }
  return false;
}

const ibv_gid_entry* choose_gid(std::span<const ibv_gid_entry> table, unsigned port, int wanted) {
  const ibv_gid_entry* best = nullptr;
  for (const ibv_gid_entry& entry : table) {
    if (entry.port_num != port || (wanted >= 0 && entry.gid_index != static_cast<unsigned>(wanted))) continue;
    if (best == nullptr || preference(entry) > preference(*best)) best = &entry;
  }
  return best;
}

std::optional<std::uint16_t> choose_pkey(std::span<const std::uint16_t> table, std::uint16_t wanted) {
  constexpr unsigned full_member = 0x8000;
  std::optional<std::uint16_t> limited;  // Such a port can still reach full members.
  for (std::size_t index = 0; index < table.size(); ++index) {
    const unsigned partition = table[index] & ~full_member;
    if (partition == 0 || (wanted != 0 && partition != (wanted & ~full_member))) continue;
    if ((table[index] & full_member) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

ibv_ah_attr path_between(const Location& from, const Location& to, Route route) {
  ibv_ah_attr path{.dlid = to.lid, .sl = route.service_level, .port_num = route.port};
  if (from.ethernet != 0 || from.needs_grh != 0 || to.needs_grh != 0 ||
      from.gid.global.subnet_prefix != to.gid.global.subnet_prefix) {
    path.is_global = 1;
    path.grh = {.dgid = to.gid,
                .sgid_index = route.gid_index,
                .hop_limit = 255,
                .traffic_class = route.traffic_class};
  }
  return path;
}

}  // namespace vb::netmod::verbs
