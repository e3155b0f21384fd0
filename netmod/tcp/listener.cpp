#include "netmod/tcp/listener.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace vb::netmod::tcp {
namespace {

constexpr std::size_t most_ungreeted = 16;
constexpr int most_events_at_once = 64;  // A flood must not keep the thread from its other work.
constexpr int seconds_deferred = 60;

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

bool watch(const Descriptor& poller, const Descriptor& socket) {
  epoll_event event{EPOLLIN | EPOLLRDHUP, {.fd = socket.get()}};
  return epoll_ctl(poller.get(), EPOLL_CTL_ADD, socket.get(), &event) == 0;
}

Descriptor duplicate(const Descriptor& any) { return Descriptor(fcntl(any.get(), F_DUPFD_CLOEXEC, 0)); }

}  // namespace

Listener::Listener(std::size_t greeting_size)
    : greeting_size_(greeting_size),
      socket_(listen_anywhere(place)),
      poller_(epoll_create1(EPOLL_CLOEXEC)),
      reserve_descriptor_(duplicate(poller_)) {
  if (!watch(poller_, socket_))
    throw_setup_error("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
  // The kernel holds a connection back until its first bytes arrive, so that a burst of legitimate clients
  // does not overflow `ungreeted_`.
  set_option(socket_, IPPROTO_TCP, TCP_DEFER_ACCEPT, seconds_deferred);
  // Accepted sockets inherit this, and so become readable only once their whole greeting has arrived.
  set_option(socket_, SOL_SOCKET, SO_RCVLOWAT, static_cast<int>(greeting_size));
}

Descriptor Listener::answer(void* greeting) {
  const std::lock_guard lock(mutex_);
  for (int events = 0; events < most_events_at_once; ++events) {
    if (!reserve_descriptor_) reserve_descriptor_ = duplicate(poller_);
    // epoll reports ready descriptors in turn, so a greeting is read before the next connection is accepted.
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, 0) != 1) break;
    if (event.data.fd == socket_.get()) {
      accept_one();
      continue;
    }
    Descriptor connection = remove(event.data.fd);
    if (recv(connection.get(), greeting, greeting_size_, 0) == static_cast<ssize_t>(greeting_size_) &&
        load<std::uint64_t>(greeting) == secret) {
      set_option(connection, SOL_SOCKET, SO_RCVLOWAT, 1);
      return connection;
    }
  }
  return {};
}

void Listener::shut() {
  const std::lock_guard lock(mutex_);
  shutdown(socket_.get(), SHUT_RDWR);
  while (!ungreeted_.empty()) remove(ungreeted_.front().get());
}

void Listener::accept_one() {
  for (;;) {
    if (Descriptor connection{accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      if (watch(poller_, connection)) ungreeted_.push_back(std::move(connection));
      if (ungreeted_.size() > most_ungreeted) remove(ungreeted_.front().get());
      return;
    }
    if (errno != EMFILE && errno != ENFILE) return;
    if (!ungreeted_.empty()) {
      remove(ungreeted_.front().get());
    } else if (reserve_descriptor_) {
      reserve_descriptor_ = {};
    } else {
      throw_setup_error("cannot accept a connection: {}; raise ulimit -n", errno_text(errno));
    }
  }
}

// A child of fork may hold the socket too, so closing it would not remove it from the epoll set.
Descriptor Listener::remove(int connection) {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, connection, nullptr);
  const auto entry = std::ranges::find(ungreeted_, connection, &Descriptor::get);
  Descriptor removed = std::move(*entry);
  ungreeted_.erase(entry);
  return removed;
}

}  // namespace vb::netmod::tcp
