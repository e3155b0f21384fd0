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
      spare_(duplicate(poller_)) {
  if (!watch(poller_, socket_))
    throw_setup_error("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
  // The kernel keeps a call until its first bytes come, so a crowd of real callers do not push each other
  // out.
  set_option(socket_, IPPROTO_TCP, TCP_DEFER_ACCEPT, seconds_deferred);
  // Calls inherit this, and are readable only once their whole greeting is there.
  set_option(socket_, SOL_SOCKET, SO_RCVLOWAT, static_cast<int>(greeting_size));
}

Descriptor Listener::answer(void* greeting) {
  const std::lock_guard lock(mutex_);
  for (int events = 0; events < most_events_at_once; ++events) {
    if (!spare_) spare_ = duplicate(poller_);
    // The kernel takes the ready descriptors in turn, so a greeting is read before the next call is accepted.
    epoll_event event{};
    if (epoll_wait(poller_.get(), &event, 1, 0) != 1) break;
    if (event.data.fd == socket_.get()) {
      accept_one();
      continue;
    }
    Descriptor call = remove(event.data.fd);
    if (recv(call.get(), greeting, greeting_size_, 0) == static_cast<ssize_t>(greeting_size_) &&
        load<std::uint64_t>(greeting) == secret) {
      set_option(call, SOL_SOCKET, SO_RCVLOWAT, 1);
      return call;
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
    if (Descriptor call{accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      if (watch(poller_, call)) ungreeted_.push_back(std::move(call));
      if (ungreeted_.size() > most_ungreeted) remove(ungreeted_.front().get());
      return;
    }
    if (errno != EMFILE && errno != ENFILE) return;
    if (!ungreeted_.empty()) {
      remove(ungreeted_.front().get());
    } else if (spare_) {
      spare_ = {};
    } else {
      throw_setup_error("cannot accept a connection: {}; raise ulimit -n", errno_text(errno));
    }
  }
}

// A child of fork may hold the socket too, so closing it would not end its events.
Descriptor Listener::remove(int call) {
  epoll_ctl(poller_.get(), EPOLL_CTL_DEL, call, nullptr);
  const auto entry = std::ranges::find(ungreeted_, call, &Descriptor::get);
  Descriptor removed = std::move(*entry);
  ungreeted_.erase(entry);
  return removed;
}

}  // namespace vb::netmod::tcp
