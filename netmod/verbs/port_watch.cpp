#include "netmod/verbs/port_watch.hpp"

#include "base/host.hpp"
#include "base/log.hpp"
#include "netmod/verbs/connector.hpp"
#include "netmod/verbs/port_list.hpp"

namespace vb::netmod::verbs {

std::optional<std::uint8_t> PortWatch::find_gid() const {
  ibv_port_attr attributes{};
  std::vector<ibv_gid_entry> table;
  if (ibv_query_port(device_.context.get(), device_.route.port, &attributes) == 0 &&
      attributes.state == IBV_PORT_ACTIVE)
    read_gids(*device_.context, device_.attributes.phys_port_cnt, attributes, table);
  const auto entry = std::ranges::find_if(table, [&](const ibv_gid_entry& each) {
    return each.port_num == device_.route.port && each.gid_type == device_.gid_type &&
           std::ranges::equal(each.gid.raw, device_.location.gid.raw);
  });
  return entry != table.end() ? std::optional<std::uint8_t>(entry->gid_index) : std::nullopt;
}

// The event that tells of a change may be yet to come, and routes return some time after their link.
bool PortWatch::excuses_failure(const ibv_ah_attr& route) {
  using namespace std::chrono_literals;
  const std::optional<std::uint8_t> index = find_gid();
  const Clock::time_point now = Clock::now();
  if (!first_failure_) first_failure_ = now;
  return down() || !index || (route.is_global != 0 && route.grh.sgid_index != *index) ||
         now < std::max(*first_failure_ + 1s, last_event_ + 10s);
}

bool PortWatch::refresh() {
  last_event_ = Clock::now();
  first_failure_.reset();
  const std::optional<std::uint8_t> index = find_gid();
  const bool is_down = !index;
  const bool moved = index && device_.gid_index.exchange(*index) != *index;
  if (down_.exchange(is_down) != is_down || moved) {
    VB_LOG(connect, "{} is {}, with GID index {}", device_.name, is_down ? "down" : "up",
           device_.gid_index.load());
  }
  if (is_down) note_link_down();
  return moved;
}

// The event may come a second after the fault, so a broken connection may have been reported already. This
// warning is given all the same, because it alone names the link.
void PortWatch::note_link_down() {
  warned_ = true;
  const std::string text = fmt::format(
      "the link of {} has gone down; {}", port_and_host(),
      !Connector::recovers()                    ? "check its cable and its switch port"
      : stand_in == nullptr || stand_in->down() ? fmt::format("the job waits for it, for about {} s",
                                                              Connector::timeout() / std::chrono::seconds(1))
      : device_.rail != 0
          ? "the first rail carries its traffic until it returns"
          : fmt::format("{} carries its traffic until it returns, if the peers have a rail on that network",
                        stand_in->device_.name));
  warn_once_on_host("link of " + port_and_host(), text);
}

void PortWatch::warn(const std::string& text) {
  if (!warned_.exchange(true)) warn_once_on_host(port_and_host(), text);
}

std::string PortWatch::port_and_host() const { return fmt::format("{} on {}", device_.name, host_name()); }

}  // namespace vb::netmod::verbs
