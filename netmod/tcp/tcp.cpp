// A channel has a connection to each peer that it sends to, and another from each that it hears. So calls
// never cross, and a process that ends with unread data resets none that carries its own.
#include "netmod/tcp/tcp.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>
#include <list>
#include <map>
#include <vector>

#include "base/error.hpp"

namespace vb::netmod::tcp {
namespace {

constexpr std::size_t max_payload = 32768, most_ungreeted = 1024;

struct Hello {
  std::uint64_t secret, channel;
  Identity from;
};

struct Frame {
  static constexpr std::uint32_t goodbye = message_types;  // Until the next message, the sender may end.
  std::size_t length() const { return sizeof(Frame) + round_up(size, alignof(Frame)); }
  std::uint32_t type, size;
  Header header;
};

class Watched {
 public:
  virtual ~Watched() = default;
  virtual void on_event(std::uint32_t events) = 0;
};

void watch(int poller, int operation, const Descriptor& socket, std::uint32_t events, Watched* watched) {
  epoll_event event{events, {.ptr = watched}};
  if (epoll_ctl(poller, operation, socket.get(), &event) != 0) fatal("epoll_ctl: {}", errno_text(errno));
}

// A child of fork may hold the socket too, so closing it would not end its events.
void hang_up(int poller, Descriptor& socket) {
  watch(poller, EPOLL_CTL_DEL, socket, 0, nullptr);
  socket = {};
}

class Outgoing final : public Endpoint, Watched {
 public:
  Outgoing(int poller, Peer peer, Place place, const Hello& hello, void (*lost)(Peer))
      : poller_(poller), peer_(peer), lost_(lost), socket_(dial(place)) {
    queue_.assign(bytes_of(hello).begin(), bytes_of(hello).end());
    watch(poller_, EPOLL_CTL_ADD, socket_, EPOLLRDHUP | EPOLLOUT, this);
  }

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override {
    std::byte* place = reserve(size);
    if (place == nullptr) return Post::retry;
    copy_bytes(place, payload, size);
    commit(type, header, size);
    return Post::done;
  }
  // Only when the kernel has room: a sender whose call has ended may never come back to pass on a rest.
  std::byte* reserve(std::size_t size) override {
    pollfd room{socket_.get(), POLLOUT};
    if (socket_ && (blocked_ || ::poll(&room, 1, 0) != 1)) {
      set_blocked(true);
      return nullptr;
    }
    queue_.resize(Frame{0, static_cast<std::uint32_t>(size)}.length());
    return queue_.data() + sizeof(Frame);
  }
  void commit(MessageType type, Header header, std::size_t size) override {
    const Frame frame{type, static_cast<std::uint32_t>(size), header};
    std::memcpy(queue_.data(), &frame, sizeof frame);
    parted_ = type == Frame::goodbye;
    flush();
  }

  bool closed() const override { return !socket_; }

  bool drained() {
    if (!parted_ && queue_.empty()) static_cast<void>(send(Frame::goodbye, {}, nullptr, 0));
    return parted_ && queue_.empty();
  }

 private:
  void on_event(std::uint32_t events) override {
    if ((events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0) hang_up(poller_, socket_);
    flush();
  }

  void flush() {
    const ssize_t sent =
        queue_.empty() ? 0 : ::send(socket_.get(), queue_.data(), queue_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
      if (!parted_) lost_(peer_);
      queue_.clear();
    }
    if (sent > 0) queue_.erase(queue_.begin(), queue_.begin() + sent);
    socket_ ? set_blocked(!queue_.empty()) : queue_.shrink_to_fit();
  }

  void set_blocked(bool blocked) {
    if (std::exchange(blocked_, blocked) != blocked)
      watch(poller_, EPOLL_CTL_MOD, socket_, EPOLLRDHUP | (blocked ? EPOLLOUT : 0U), this);
  }

  const int poller_;
  const Peer peer_;
  void (*const lost_)(Peer);
  Descriptor socket_;
  std::vector<std::byte> queue_;
  bool blocked_ = true;
  bool parted_ = true;  // No message has been sent since the hello or the last goodbye.
};

class Incoming final : public Watched {
 public:
  Incoming(int poller, Descriptor socket, Peer peer, Receiver& receiver, void (*lost)(Peer))
      : poller_(poller), socket_(std::move(socket)), peer_(peer), receiver_(receiver), lost_(lost) {}
  std::atomic<bool> ended{false};
  // From then on it belongs to the thread that polls.
  void start() { watch(poller_, EPOLL_CTL_ADD, socket_, EPOLLIN, this); }

 private:
  void on_event(std::uint32_t /*events*/) override {
    const ssize_t got = recv(socket_.get(), &bytes_[filled_], bytes_.size() - filled_, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (got <= 0) {
      if (!parted_) lost_(peer_);
      hang_up(poller_, socket_);
      ended = true;
      return;
    }
    Bytes rest(bytes_.data(), filled_ + got);
    while (rest.size() >= sizeof(Frame)) {
      const auto frame = load<Frame>(rest.data());
      parted_ = frame.type == Frame::goodbye;
      if (frame.size > max_payload ||
          (!parted_ && (frame.type >= message_types || !receiver_.handlers[frame.type])))
        fatal("another job has sent a malformed message; link both to the same Verbena");
      if (rest.size() < frame.length()) break;
      if (!parted_)
        receiver_.handlers[frame.type](receiver_, peer_, frame.header,
                                       rest.subspan(sizeof frame, frame.size));
      rest = rest.subspan(frame.length());
    }
    std::memmove(bytes_.data(), rest.data(), filled_ = rest.size());
  }

  const int poller_;
  Descriptor socket_;
  const Peer peer_;
  Receiver& receiver_;
  void (*const lost_)(Peer);
  alignas(Frame) std::array<std::byte, 2 * max_payload> bytes_;
  std::size_t filled_ = 0;
  bool parted_ = false;
};

class Lane final : public Context {
 public:
  Lane(const Identity& own, const Acquaintances& known, unsigned channel, Receiver& receiver)
      : own_(own),
        known_(known),
        channel_(channel),
        receiver_(receiver),
        poller_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!poller_) refuse("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
  }

  Endpoint& endpoint(Peer peer) override {
    const Identity theirs = known_.identity_of(peer);
    return outgoing_
        .try_emplace(peer, descriptor(), peer, theirs.place, Hello{theirs.secret, channel_, own_},
                     known_.lost)
        .first->second;
  }
  // One at a time, since an event may end the object of another.
  bool poll() override {
    epoll_event event{};
    if (epoll_wait(descriptor(), &event, 1, 0) != 1) return false;
    static_cast<Watched*>(event.data.ptr)->on_event(event.events);
    return true;
  }
  void arm() override {}
  void disarm() override {}
  int descriptor() const override { return poller_.get(); }
  bool drained() override {
    bool all = true;
    for (auto& [peer, connection] : outgoing_) all &= connection.drained();
    return all;
  }

  // With the service channel's guard, whichever channel this is.
  void adopt(Descriptor socket, const Identity& from) {
    incoming_.remove_if([](const Incoming& connection) { return connection.ended.load(); });
    incoming_.emplace_back(descriptor(), std::move(socket), known_.admit(from), receiver_, known_.lost)
        .start();
  }

 private:
  const Identity& own_;
  const Acquaintances& known_;
  const unsigned channel_;
  Receiver& receiver_;
  Descriptor poller_;
  std::map<Peer, Outgoing> outgoing_;
  std::list<Incoming> incoming_;
};

class Tcp final : public Netmod, Watched {
 public:
  Tcp(Identity& own, unsigned channels, Acquaintances known)
      : own_(own), known_(known), listener_(listen_anywhere(own.place)), lanes_(channels) {
    own.secret = random_number();
    // A call is readable only once its whole hello is there.
    set_low_water(listener_, sizeof(Hello));
  }

  std::string_view name() const override { return "tcp"; }
  const Limits& limits() const override { return limits_; }
  std::string address() const override { return {reinterpret_cast<const char*>(&own_), sizeof own_}; }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    auto lane = std::make_unique<Lane>(own_, known_, channel, receiver);
    lanes_[channel] = lane.get();
    if (channel == 0) watch(lane->descriptor(), EPOLL_CTL_ADD, listener_, EPOLLIN, this);
    return lane;
  }

 private:
  static void set_low_water(const Descriptor& socket, int bytes) {
    setsockopt(socket.get(), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
  }

  // For the listener, and for every call that has not said who it is.
  void on_event(std::uint32_t /*events*/) override {
    const int poller = lanes_[0]->descriptor();
    try {
      if (Descriptor call = answer(listener_))
        watch(poller, EPOLL_CTL_ADD, ungreeted_.emplace_back(std::move(call)), EPOLLIN | EPOLLRDHUP | EPOLLET,
              this);
    } catch (const std::runtime_error& error) {
      fatal("{}", error.what());
    }
    std::erase_if(ungreeted_, [&, excess = ungreeted_.size() > most_ungreeted](Descriptor& call) mutable {
      Hello hello{};
      const ssize_t got = recv(call.get(), &hello, sizeof hello, MSG_PEEK);
      const bool greeted = got == sizeof hello, waits = !greeted && (got > 0 || (got < 0 && errno == EAGAIN));
      if (waits && !std::exchange(excess, false)) return false;
      watch(poller, EPOLL_CTL_DEL, call, 0, nullptr);
      if (greeted && hello.secret == own_.secret && hello.channel < lanes_.size()) {
        recv(call.get(), &hello, sizeof hello, 0);
        set_low_water(call, 1);
        lanes_[hello.channel]->adopt(std::move(call), hello.from);
      }
      return true;
    });
  }

  const Identity& own_;
  const Acquaintances known_;
  const Limits limits_{.max_payload = max_payload};
  Descriptor listener_;
  std::list<Descriptor> ungreeted_;
  std::vector<Lane*> lanes_;
};

}  // namespace

std::unique_ptr<Netmod> open(Identity& own, unsigned channels, Acquaintances acquaintances) {
  return std::make_unique<Tcp>(own, channels, acquaintances);
}

}  // namespace vb::netmod::tcp
