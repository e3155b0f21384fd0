#include "runtime/fault/links.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.hpp"

namespace vb::runtime {
namespace {

template <class T>
void append_bytes(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

void Links::dial(ProcessName name, netmod::tcp::SocketAddress place, std::uint64_t secret) {
  Connection& made = connections_.emplace(name, Connection{netmod::tcp::dial(place), name, place, 1})->second;
  append_bytes(made.out, Greeting{secret, own});
}

void Links::send(ProcessName to, const Notice& notice) {
  for (auto [each, end] = connections_.equal_range(to); each != end; ++each)
    append_bytes(each->second.out, notice);
}

// The entry stays until the next `serve`, which may be reading from it.
void Links::hang_up(ProcessName name) {
  for (auto [each, end] = connections_.equal_range(name); each != end; ++each) {
    flush(each->second);
    each->second.socket = {};
  }
}

bool Links::is_acknowledged(ProcessName name, Overlay::Clock::duration within) const {
  const auto [first, end] = connections_.equal_range(name);
  return std::any_of(first, end, [within](const auto& each) {
    tcp_info facts{};
    socklen_t size = sizeof facts;
    return getsockopt(each.second.socket.get(), IPPROTO_TCP, TCP_INFO, &facts, &size) == 0 &&
           facts.tcpi_state == TCP_ESTABLISHED &&
           std::chrono::milliseconds(facts.tcpi_last_ack_recv) < within;
  });
}

void Links::flush(Connection& connection) {
  auto& [socket, name, place, dials, out, in, sent, error] = connection;
  if (!socket || sent == out.size()) return;
  const ssize_t done = ::send(socket.get(), &out[sent], out.size() - sent, MSG_NOSIGNAL);
  if (done < 0 && errno != EAGAIN && error == 0) error = errno;
  sent += std::max<ssize_t>(done, 0);
  if (dials == 0) out.erase(0, std::exchange(sent, 0));
}

void Links::flush() {
  for (auto& [name, connection] : connections_) flush(connection);
}

void Links::read(Connection& connection, Overlay& overlay) {
  std::array<char, 4096> buffer;
  ssize_t got = 0;
  while (connection.socket && (got = recv(connection.socket.get(), buffer.data(), buffer.size(), 0)) > 0) {
    connection.dials = 0;
    connection.in.append(buffer.data(), got);
    for (; connection.in.size() >= sizeof(Notice); connection.in.erase(0, sizeof(Notice)))
      overlay.receive(connection.name, load<Notice>(connection.in.data()), Overlay::Clock::now());
  }
  if (!connection.socket || (got < 0 && errno == EAGAIN && connection.error == 0)) return;
  const int error = connection.error != 0 ? connection.error : got == 0 ? 0 : errno;
  connection.socket = {};
  // Any other error comes from the network, and the timeout decides.
  if (error == ECONNREFUSED || (connection.dials == 0 && netmod::tcp::was_dropped(error))) {
    overlay.closed(connection.name);
  } else if (netmod::tcp::was_dropped(error) && connection.dials++ < netmod::tcp::most_dials) {
    connection.socket = netmod::tcp::dial(connection.place);
    connection.sent = connection.error = 0;
  }
}

void Links::serve(Overlay& overlay, int wake, Overlay::Clock::time_point due) {
  std::erase_if(connections_, [](const auto& each) { return !each.second.socket; });
  flush();
  std::vector<pollfd> watched;
  for (const auto& [name, connection] : connections_) {
    const bool has_more = connection.sent != connection.out.size();
    watched.push_back({connection.socket.get(), static_cast<short>(has_more ? POLLIN | POLLOUT : POLLIN), 0});
  }
  watched.insert(watched.end(), {{wake, POLLIN, 0}, {listener.descriptor(), POLLIN, 0}});
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(due - Overlay::Clock::now()).count();
  poll(watched.data(), watched.size(), static_cast<int>(std::max<std::int64_t>(wait, 0)));
  for (auto event = watched.begin(); auto& [name, connection] : connections_) {
    if (event++->revents != 0) read(connection, overlay);
  }
  for (Greeting greeting{}; watched.back().revents != 0;) {
    Descriptor socket = listener.answer(&greeting);
    if (!socket) break;
    connections_.emplace(greeting.from, Connection{std::move(socket), greeting.from});
    overlay.accept(greeting.from, Overlay::Clock::now());
  }
}

}  // namespace vb::runtime
