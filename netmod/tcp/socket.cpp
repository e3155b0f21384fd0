#include "netmod/tcp/socket.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cerrno>
#include <climits>
#include <memory>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"

namespace vb::netmod::tcp {
namespace {

TextSetting interface {
  Category::runtime, "tcp_interface", "", "a network interface, such as ib0",
      "Where ports and other jobs' TCP connections are received. Unset: the first interface that is "
      "up and has an IPv4 address, or else the loopback."
};

in_addr own_address() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_setup_error("cannot list the network interfaces: {}", errno_text(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<std::string> names;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    names.emplace_back(each->ifa_name);
    if (interface.get().empty() ? (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING
                                : lower(interface.get()) == lower(each->ifa_name))
      return load<sockaddr_in>(each->ifa_addr).sin_addr;
  }
  if (interface.get().empty()) return {htonl(INADDR_LOOPBACK)};
  throw_setup_error("{} is \"{}\", but those with an IPv4 address are {}", interface.variable(),
                    interface.get(), join(names));
}

Descriptor make_socket() {
  Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) throw_setup_error("cannot make a socket: {}; check the limit on open files", errno_text(errno));
  const int on = 1;
  setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return made;
}

}  // namespace

Descriptor listen_anywhere(SocketAddress& chosen) {
  Descriptor listener = make_socket();
  sockaddr_in address{AF_INET, 0, own_address()};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  // The kernel cuts the backlog to net.core.somaxconn. SOMAXCONN is only 128 before glibc 2.31.
  if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), INT_MAX) != 0 ||
      getsockname(listener.get(), generic, &size) != 0)
    throw_setup_error("cannot listen for other jobs: {}; check {}", errno_text(errno), interface.variable());
  chosen = {address.sin_addr.s_addr, address.sin_port};
  return listener;
}

Descriptor dial(SocketAddress place) {
  Descriptor made = make_socket();
  const sockaddr_in address{AF_INET, static_cast<in_port_t>(place.port), {place.ip}};
  // After a failure, the first write fails too.
  static_cast<void>(connect(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address));
  return made;
}

bool was_dropped(int error) { return error == 0 || error == ECONNRESET || error == EPIPE; }

}  // namespace vb::netmod::tcp
