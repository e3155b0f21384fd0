#include "netmod/verbs/addressing.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>
#include <tuple>
#include <vector>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "base/text.hpp"

namespace vb::netmod::verbs {
namespace {

bool is_named(const Port& port, std::string_view wanted) {
  const std::size_t colon = wanted.find(':');
  if (lower(trim(wanted.substr(0, colon))) != lower(port.device)) return false;
  return colon == std::string_view::npos || parse_integer(wanted.substr(colon + 1)) == port.number;
}

bool is_ipv4(const ibv_gid& gid) {
  const auto address = load<in6_addr>(gid.raw);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

bool is_link_local(const ibv_gid& gid) {
  const auto address = load<in6_addr>(gid.raw);
  return is_ipv4(gid) ? gid.raw[12] == 169 && gid.raw[13] == 254 : IN6_IS_ADDR_LINKLOCAL(&address);
}

ibv_gid masked(ibv_gid gid, unsigned bits) {
  for (unsigned bit = bits; bit < 128; ++bit) gid.raw[bit / 8] &= ~(0x80U >> bit % 8);
  return gid;
}

// A higher value is better.
int preference(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  if (is_link_local(entry.gid)) return 1;
  return is_ipv4(entry.gid) ? 3 : 2;
}

// Locality is no part of this, so that ranks on different sockets do not choose different kinds of network.
auto preference(const Port& port) {
  return std::tuple(!port.ethernet(), port.has_address(), port.gigabits(), preference(port.gid));
}

// The ports of one network that a rank may take: the near ones if there are any. Its own choice comes first.
std::vector<const Port*> in_turn(std::span<const Port* const> pool, const std::string& network,
                                 std::size_t local_rank) {
  std::vector<const Port*> ports(pool.begin(), pool.end());
  std::erase_if(ports, [&](const Port* port) { return port->network != network; });
  const std::size_t all = ports.size();
  if (std::ranges::any_of(ports, &Port::near))
    std::erase_if(ports, [](const Port* port) { return !port->near; });
  // Launchers fill one socket after another, or go round the sockets. In the second case the ranks that are
  // near these ports are `sockets` apart, and without the quotient they could all take the same port.
  const std::size_t sockets = all / ports.size();
  const std::size_t turn = local_rank + local_rank / std::lcm(sockets, ports.size());
  std::rotate(ports.begin(), ports.begin() + static_cast<std::ptrdiff_t>(turn % ports.size()), ports.end());
  return ports;
}

}  // namespace

std::optional<Subnet> Subnet::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string address(trim(text.substr(0, slash)));
  const bool ipv4 = address.find(':') == std::string::npos;
  const int most = ipv4 ? 32 : 128;
  const auto bits = slash == std::string_view::npos ? most : parse_integer(text.substr(slash + 1));
  Subnet subnet;
  if (!bits || *bits < 0 || *bits > most ||
      inet_pton(AF_INET6, ((ipv4 ? "::ffff:" : "") + address).c_str(), subnet.address.raw) != 1 ||
      (ipv4 && !is_ipv4(subnet.address)))
    return std::nullopt;
  subnet.bits = *bits + 128 - most;
  return subnet;
}

bool Subnet::contains(const ibv_gid& gid) const {
  return std::ranges::equal(masked(gid, bits).raw, masked(address, bits).raw);
}

std::string Subnet::text() const {
  const ibv_gid first = masked(address, bits);
  const bool ipv4 = is_ipv4(first);
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(ipv4 ? AF_INET : AF_INET6, &first.raw[ipv4 ? 12 : 0], text.data(), text.size());
  return bits == 128 ? text.data() : fmt::format("{}/{}", text.data(), ipv4 ? bits - 96 : bits);
}

bool Port::has_address() const { return !ethernet() || !is_link_local(gid.gid); }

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
    } else if (best == nullptr ||
               std::pair(preference(port), port.near) > std::pair(preference(*best), best->near)) {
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

std::vector<const Port*> best_ports(std::span<const Port> ports) {
  std::string unused;
  const Port* best = choose_port(ports, "", unused);
  std::vector<const Port*> pool;
  for (const Port& port : ports) {
    if (port.problem.empty() && preference(port) == preference(*best)) pool.push_back(&port);
  }
  // Hosts agree on this order even if they number their adapters differently.
  const auto first_address = [&](const Port* port) {
    std::array<std::uint8_t, sizeof(ibv_gid)> least{};
    if (!port->ethernet() || !port->has_address()) return least;
    least.fill(UINT8_MAX);
    for (const Port* other : pool) {
      if (other->network == port->network) least = std::min(least, std::to_array(other->gid.gid.raw));
    }
    return least;
  };
  std::vector<const Port*> sorted = pool;
  std::ranges::sort(sorted, {}, [&](const Port* port) {
    return std::tuple(first_address(port), port->network, port->device, port->number);
  });
  return sorted;
}

bool may_be_separate_fabrics(std::span<const Port* const> pool) {
  const Subnet default_prefix = *Subnet::parse("fe80::/64");
  return std::ranges::any_of(pool, [&](const Port* port) {
    return !port->ethernet() && default_prefix.contains(port->gid.gid) && port->attributes.sm_lid == 1;
  });
}

Rails deal_rails(std::span<const Port* const> pool, std::size_t local_rank, std::size_t local_ranks) {
  std::vector<std::vector<const Port*>> networks;
  for (const Port* port : pool) {
    if (std::ranges::none_of(networks, [&](const auto& each) { return each[0]->network == port->network; }))
      networks.push_back(in_turn(pool, port->network, local_rank));
  }
  const std::size_t wanted = local_ranks < pool.size() ? Rails::most : 2;
  const std::size_t rounds = (wanted + networks.size() - 1) / networks.size();
  Rails rails;
  const auto is_free = [&](const Port* port) {
    return std::ranges::count(rails.ports, port->device, &Port::device) == 0;
  };
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::vector<const Port*> ports : networks) {
      // A rank's rails are evenly spaced, so that each port has an equal share of the ranks.
      const std::size_t start = round * ports.size() / std::min(rounds, ports.size()) % ports.size();
      std::rotate(ports.begin(), ports.begin() + static_cast<std::ptrdiff_t>(start), ports.end());
      const auto next = std::ranges::find_if(ports, is_free);
      if (next != ports.end() && rails.ports.size() < Rails::most) rails.ports.push_back(*next);
    }
  }
  if (rails.ports.size() > 1) return rails;
  std::vector<const Port*> far(pool.begin(), pool.end());
  std::erase_if(far, [&](const Port* port) { return port->network != pool[0]->network || !is_free(port); });
  if (!far.empty()) rails.ports.push_back(far[local_rank % far.size()]);
  rails.stripes = false;
  return rails;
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

const ibv_gid_entry* choose_gid(std::span<const ibv_gid_entry> table, unsigned port, int wanted,
                                std::span<const Subnet> subnets) {
  const ibv_gid_entry* best = nullptr;
  for (const ibv_gid_entry& entry : table) {
    if (entry.port_num != port || (wanted >= 0 && entry.gid_index != static_cast<unsigned>(wanted))) continue;
    const auto holds_it = [&](const Subnet& subnet) { return subnet.contains(entry.gid); };
    if (!subnets.empty() && std::ranges::none_of(subnets, holds_it)) continue;
    if (best == nullptr || preference(entry) > preference(*best)) best = &entry;
  }
  return best;
}

std::string network_of(const Port& port, std::span<const Subnet> listed, const Subnet& own) {
  // Separate InfiniBand subnets often keep the default prefix. Their managers' LIDs may still tell them
  // apart.
  if (!port.ethernet())
    return fmt::format("{} with SM LID {}", Subnet{port.gid.gid, 64}.text(), port.attributes.sm_lid);
  for (const Subnet& subnet : listed) {
    if (subnet.contains(port.gid.gid)) return subnet.text();
  }
  // All links have the same link-local prefix, so it says nothing.
  return port.has_address() ? own.text() : "the link of " + port.name();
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
