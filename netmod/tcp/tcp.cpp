// A channel has a connection to each peer that it sends to, and another from each that it hears. So calls
// never cross, and a process that ends with unread data resets none that carries its own.
#include "netmod/tcp/tcp.hpp"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <list>
#include <map>
#include <vector>

#include "base/error.hpp"
#include "netmod/tcp/listener.hpp"

namespace vb::netmod::tcp {
namespace {

constexpr std::size_t max_payload = 32768;

// The listener's side answers it with one byte.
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

void watch(int poller, int operation, int socket, std::uint32_t events, Watched* watched) {
  epoll_event event{events, {.ptr = watched}};
  if (epoll_ctl(poller, operation, socket, &event) != 0) abort_job("epoll_ctl: {}", errno_text(errno));
}

// A child of fork may hold the socket too, so closing it would not end its events.
void close_socket(int poller, Descriptor& socket) {
  watch(poller, EPOLL_CTL_DEL, socket.get(), 0, nullptr);
  socket = {};
}

class SendSocket final : public Endpoint, Watched {
 public:
  SendSocket(int poller, Peer peer, SocketAddress place, const Hello& hello, const PeerResolver& resolver)
      : poller_(poller), peer_(peer), place_(place), hello_(hello), resolver_(resolver) {
    call();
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
    if (socket_ && stage_ != Stage::answered) return nullptr;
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
    needed_ = type != Frame::goodbye && !resolver_.dispensable(type);
    said_goodbye_ = type == Frame::goodbye || (said_goodbye_ && !needed_);
    flush();
  }

  bool closed() const override { return !socket_; }

  bool drained() {
    if (!said_goodbye_ && queue_.empty()) static_cast<void>(send(Frame::goodbye, {}, nullptr, 0));
    // Once this process has ended, the kernel gives up on data for which the peer is slow to make room.
    int unsent = 0;
    if (socket_) ioctl(socket_.get(), SIOCOUTQNSD, &unsent);
    return said_goodbye_ && queue_.empty() && unsent == 0;
  }

 private:
  enum class Stage { dialled, greeted, answered };

  void call() {
    socket_ = dial(place_);
    ++dials_;
    stage_ = Stage::dialled;
    watch(poller_, EPOLL_CTL_ADD, socket_.get(), EPOLLOUT, this);
  }

  void greet() {
    char answer = 0;
    const ssize_t moved = stage_ == Stage::dialled
                              ? ::send(socket_.get(), &hello_, sizeof hello_, MSG_NOSIGNAL)
                              : recv(socket_.get(), &answer, 1, 0);
    if (moved > 0) {
      stage_ = stage_ == Stage::dialled ? Stage::greeted : Stage::answered;
      return watch(poller_, EPOLL_CTL_MOD, socket_.get(), stage_ == Stage::greeted ? EPOLLIN : EPOLLRDHUP,
                   this);
    }
    const int error = moved == 0 ? 0 : errno;
    if (error == EAGAIN || error == EINTR) return;
    close_socket(poller_, socket_);
    try {
      if (was_dropped(error) && dials_ < most_dials) call();
    } catch (const std::runtime_error& refusal) {
      abort_job("{}", refusal.what());
    }
  }

  // Without a socket, the next message that is needed reports the loss.
  void on_event(std::uint32_t events) override {
    if (stage_ != Stage::answered) return greet();
    if ((events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0) close_socket(poller_, socket_);
    flush();
  }

  void flush() {
    const ssize_t sent =
        queue_.empty() ? 0 : ::send(socket_.get(), queue_.data(), queue_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
      if (needed_) resolver_.lost(peer_);
      queue_.clear();
    }
    if (sent > 0) queue_.erase(queue_.begin(), queue_.begin() + sent);
    socket_ ? set_blocked(!queue_.empty()) : queue_.shrink_to_fit();
  }

  void set_blocked(bool blocked) {
    if (std::exchange(blocked_, blocked) != blocked)
      watch(poller_, EPOLL_CTL_MOD, socket_.get(), EPOLLRDHUP | (blocked ? EPOLLOUT : 0U), this);
  }

  const int poller_;
  const Peer peer_;
  const SocketAddress place_;
  const Hello hello_;
  const PeerResolver& resolver_;
  Descriptor socket_;
  Stage stage_ = Stage::dialled;
  int dials_ = 0;
  std::vector<std::byte> queue_;
  bool needed_ = false;  // The message in the queue must arrive.
  bool blocked_ = false;
  bool said_goodbye_ =
      true;  // No message that must arrive has been sent since the hello or the last goodbye.
};

class ReceiveSocket final : public Watched {
 public:
  ReceiveSocket(int poller, Descriptor socket, Peer peer, Receiver& receiver, const PeerResolver& resolver)
      : poller_(poller), socket_(std::move(socket)), peer_(peer), receiver_(receiver), resolver_(resolver) {}
  std::atomic<bool> ended{false};
  // From then on it belongs to the thread that polls.
  void start() { watch(poller_, EPOLL_CTL_ADD, socket_.get(), EPOLLIN, this); }
  void shut() { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  void on_event(std::uint32_t /*events*/) override {
    const ssize_t got = recv(socket_.get(), &bytes_[filled_], bytes_.size() - filled_, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (got <= 0) {
      if (!said_goodbye_) resolver_.lost(peer_);
      close_socket(poller_, socket_);
      ended = true;
      return;
    }
    Bytes rest(bytes_.data(), filled_ + got);
    while (rest.size() >= sizeof(Frame)) {
      const auto frame = load<Frame>(rest.data());
      const bool goodbye = frame.type == Frame::goodbye;
      if (frame.size > max_payload ||
          (!goodbye && (frame.type >= message_types || !receiver_.handlers[frame.type])))
        abort_job("another job has sent a malformed message; link both to the same Verbena");
      said_goodbye_ = goodbye || (said_goodbye_ && resolver_.dispensable(frame.type));
      if (rest.size() < frame.length()) break;
      if (!goodbye)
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
  const PeerResolver& resolver_;
  alignas(Frame) std::array<std::byte, 2 * max_payload> bytes_;
  std::size_t filled_ = 0;
  bool said_goodbye_ = true;
};

class TcpContext final : public Context {
 public:
  TcpContext(const Identity& own, const PeerResolver& resolver, unsigned channel, Receiver& receiver)
      : own_(own),
        resolver_(resolver),
        channel_(channel),
        receiver_(receiver),
        poller_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!poller_)
      throw_setup_error("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
  }

  Endpoint& endpoint(Peer peer) override {
    const Identity theirs = resolver_.identity_of(peer);
    return outgoing_
        .try_emplace(peer, descriptor(), peer, theirs.place, Hello{theirs.secret, channel_, own_}, resolver_)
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
    incoming_.remove_if([](const ReceiveSocket& connection) { return connection.ended.load(); });
    incoming_.emplace_back(descriptor(), std::move(socket), resolver_.admit(from), receiver_, resolver_)
        .start();
  }
  void shut() {
    for (ReceiveSocket& connection : incoming_) connection.shut();
  }

 private:
  const Identity& own_;
  const PeerResolver& resolver_;
  const unsigned channel_;
  Receiver& receiver_;
  Descriptor poller_;
  std::map<Peer, SendSocket> outgoing_;
  std::list<ReceiveSocket> incoming_;
};

class Tcp final : public Netmod, Watched {
 public:
  Tcp(Identity& own, unsigned channels, PeerResolver resolver)
      : own_(own), resolver_(resolver), contexts_(channels) {
    own.place = listener_.place;
    own.secret = listener_.secret;
  }

  std::string_view name() const override { return "tcp"; }
  const Limits& limits() const override { return limits_; }
  std::string address() const override { return {reinterpret_cast<const char*>(&own_), sizeof own_}; }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    auto context = std::make_unique<TcpContext>(own_, resolver_, channel, receiver);
    contexts_[channel] = context.get();
    if (channel == 0) watch(context->descriptor(), EPOLL_CTL_ADD, listener_.descriptor(), EPOLLIN, this);
    return context;
  }
  // The process may yet wait for a job that it has spawned. To that job it must look as if it had ended, or
  // the job could wait for an answer in turn.
  void close() override {
    listener_.shut();
    for (TcpContext* context : contexts_) context->shut();
  }

 private:
  void on_event(std::uint32_t /*events*/) override {
    try {
      Hello hello{};
      Descriptor call = listener_.answer(&hello);
      if (call && hello.channel < contexts_.size() && ::send(call.get(), "!", 1, MSG_NOSIGNAL) == 1)
        contexts_[hello.channel]->adopt(std::move(call), hello.from);
    } catch (const std::runtime_error& error) {
      abort_job("{}", error.what());
    }
  }

  const Identity& own_;
  const PeerResolver resolver_;
  const Limits limits_{.max_payload = max_payload};
  Listener listener_{sizeof(Hello)};
  std::vector<TcpContext*> contexts_;
};

}  // namespace

std::unique_ptr<Netmod> open(Identity& own, unsigned channels, PeerResolver resolver) {
  return std::make_unique<Tcp>(own, channels, resolver);
}

}  // namespace vb::netmod::tcp
