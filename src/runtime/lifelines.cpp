#include "runtime/lifelines.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"

namespace vb::runtime {
namespace {

void set_events(const Descriptor& poller, int operation, int socket, std::uint32_t events) {
  epoll_event event{events, {.fd = socket}};
  if (epoll_ctl(poller.get(), operation, socket, &event) != 0)
    throw_setup_error("cannot watch another job: {}; check the limit on open files", errno_text(errno));
}

}  // namespace

Lifelines::Lifelines(Name own, Callbacks callbacks)
    : own_(own), callbacks_(callbacks), poller_(epoll_create1(EPOLL_CLOEXEC)) {
  set_events(poller_, EPOLL_CTL_ADD, listener_.descriptor(), EPOLLIN);
}

void Lifelines::watch(Peer peer, const Address& address, bool essential) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const std::lock_guard lock(mutex_);
  if (connecting_.contains(peer) || (!essential && lines_.size() >= files.rlim_cur / 4)) return;
  dial({.peer = peer, .address = address});
  connecting_[peer] = true;
}

bool Lifelines::is_connecting(Peer peer) {
  const std::lock_guard lock(mutex_);
  const auto found = connecting_.find(peer);
  return found != connecting_.end() && found->second;
}

void Lifelines::add(Line line) {
  const int socket = line.socket.get();
  set_events(poller_, EPOLL_CTL_ADD, socket, line.stage == Stage::dialled ? EPOLLOUT : EPOLLIN);
  lines_.emplace(socket, std::move(line));
}

void Lifelines::dial(Line line) {
  line.socket = netmod::tcp::dial(line.address.place);
  line.stage = Stage::dialled;
  ++line.dials;
  add(std::move(line));
}

// If a send fails, the next read says so.
void Lifelines::announce(const Line& line) const {
  if (line.stage != Stage::dialled) send(line.socket.get(), &in_use_, 1, MSG_NOSIGNAL);
}

void Lifelines::greet(Line& line) {
  const Greeting greeting{line.address.secret, own_};
  if (send(line.socket.get(), &greeting, sizeof greeting, MSG_NOSIGNAL) < 0) return;
  line.stage = Stage::greeted;
  announce(line);
  set_events(poller_, EPOLL_CTL_MOD, line.socket.get(), EPOLLIN);
}

void Lifelines::set_in_use(bool in_use) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(in_use_, in_use) == in_use) return;
  for (const auto& [socket, line] : lines_) announce(line);
}

std::optional<Lifelines::Line> Lifelines::advance(int socket) {
  const std::lock_guard lock(mutex_);
  Line& line = lines_.at(socket);
  if (line.stage == Stage::dialled) {
    greet(line);
    if (line.stage == Stage::greeted) return std::nullopt;
  } else {
    char in_use = 0;
    const ssize_t got = recv(socket, &in_use, 1, 0);
    if (got == 1) {
      line.stage = Stage::answered;
      line.peer_in_use = in_use != 0;
      connecting_[line.peer] = false;
      return std::nullopt;
    }
    if (got == 0) errno = 0;
  }
  const int error = errno;
  if (error == EAGAIN || error == EINTR) return std::nullopt;
  // A child of fork may hold the socket too, so closing it would not remove it from the epoll set.
  set_events(poller_, EPOLL_CTL_DEL, socket, 0);
  Line ended = std::move(lines_.extract(socket).mapped());
  if (ended.stage != Stage::answered && ended.dials != 0 && ended.dials < netmod::tcp::most_dials &&
      netmod::tcp::was_dropped(error)) {
    dial(std::move(ended));
    return std::nullopt;
  }
  connecting_[ended.peer] = false;
  return ended;
}

void Lifelines::serve() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(poller_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    if (event.data.fd != listener_.descriptor()) {
      const std::optional<Line> ended = advance(event.data.fd);
      if (!ended) continue;
      VB_LOG(connect, "peer {} of another job has {}", ended->peer, ended->peer_in_use ? "died" : "ended");
      callbacks_.on_end(ended->peer, ended->peer_in_use);
      continue;
    }
    Greeting greeting{};
    Descriptor socket = listener_.answer(&greeting);
    const std::optional<Peer> peer = socket ? callbacks_.peer_named(greeting.from) : std::nullopt;
    if (!peer) continue;
    Line line{.socket = std::move(socket), .peer = *peer, .stage = Stage::greeted};
    const std::lock_guard lock(mutex_);
    connecting_.try_emplace(*peer, true);
    announce(line);
    add(std::move(line));
  }
}

// A peer that has only received from this process learns of its end by the line that this one has dialled.
void Lifelines::close() {
  listener_.shut();
  const std::lock_guard lock(mutex_);
  int patience_ms = 1000;
  for (auto& [socket, line] : lines_) {
    if (pollfd made{socket, POLLOUT}; line.stage == Stage::dialled)
      poll(&made, 1, patience_ms) == 1 ? greet(line) : void(patience_ms = 0);
    shutdown(socket, SHUT_WR);
  }
}

}  // namespace vb::runtime
