// Connections are one-way: a channel has one to each peer that it sends to, and another from each peer that
// sends to it. So two peers that connect at once do not race. And when a process exits with unread data, the
// TCP reset that follows cannot destroy data that it has sent.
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
#include "base/log.hpp"
#include "netmod/tcp/listener.hpp"

namespace vb::netmod::tcp {
namespace {

constexpr std::size_t max_payload = 32768;
constexpr Capabilities tcp_capabilities{.max_payload = max_payload};

std::string failure_text(Peer peer) {
  return fmt::format(
      "peer {} has ended or cannot be reached; see its job's output, and VERBENA_TCP_INTERFACE", peer);
}

// The first bytes on a connection. The listening side replies with one byte.
struct Hello {
  std::uint64_t secret, channel;
  Identity from;
};

struct Frame {
  // A frame of this type says that the sender may exit without that being a failure, until it sends again.
  static constexpr std::uint32_t goodbye = message_types;
  std::size_t length() const { return sizeof(Frame) + round_up(size, alignof(Frame)); }
  std::uint32_t type, size;
  Header header;
};

class EventHandler {
 public:
  virtual ~EventHandler() = default;
  virtual void on_event(std::uint32_t events) = 0;
};

void watch(int poller, int operation, int socket, std::uint32_t events, EventHandler* handler) {
  epoll_event event{events, {.ptr = handler}};
  if (epoll_ctl(poller, operation, socket, &event) != 0)
    throw_setup_error("epoll_ctl: {}", errno_text(errno));
}

// A child of fork may hold the socket too, so closing it would not remove it from the epoll set.
void close_socket(int poller, Descriptor& socket) {
  watch(poller, EPOLL_CTL_DEL, socket.get(), 0, nullptr);
  socket = {};
}

class SendSocket final : public Endpoint, EventHandler {
 public:
  SendSocket(Context& context, Peer peer, const Hello& hello, const PeerResolver& resolver)
      : Endpoint(peer, tcp_capabilities),
        context_(context),
        poller_(context.descriptor()),
        hello_(hello),
        resolver_(resolver) {}

  void connect_once() {
    if (dials_ == 0 && usable()) connect();
  }

  Post send(MessageType type, Header header, const void* payload, std::size_t size) override {
    std::byte* place = reserve(size);
    if (place == nullptr) return refusal();
    copy_bytes(place, payload, size);
    return commit(type, header, size);
  }
  // Succeeds only when the socket has room, because after its MPI call has returned the sender may never poll
  // again to write a remainder.
  std::byte* reserve(std::size_t size) override {
    if (!usable() || (socket_ && stage_ != Stage::answered)) return nullptr;
    pollfd room{socket_.get(), POLLOUT};
    if (socket_ && (blocked_ || ::poll(&room, 1, 0) != 1)) {
      set_blocked(true);
      return nullptr;
    }
    queue_.resize(Frame{0, static_cast<std::uint32_t>(size)}.length());
    return queue_.data() + sizeof(Frame);
  }
  Post commit(MessageType type, Header header, std::size_t size) override {
    const Frame frame{type, static_cast<std::uint32_t>(size), header};
    std::memcpy(queue_.data(), &frame, sizeof frame);
    must_arrive_ = type != Frame::goodbye && !resolver_.dispensable(type);
    said_goodbye_ = type == Frame::goodbye || (said_goodbye_ && !must_arrive_);
    flush();
    return usable() ? Post::done : Post::failed;
  }

  bool peer_exited() const override { return !socket_; }

  bool drained() {
    if (!usable()) return true;
    if (!said_goodbye_ && queue_.empty()) static_cast<void>(send(Frame::goodbye, {}, nullptr, 0));
    // Once this process has ended, the kernel gives up on data for which the peer is slow to make room.
    int unsent = 0;
    if (socket_) ioctl(socket_.get(), SIOCOUTQNSD, &unsent);
    return said_goodbye_ && queue_.empty() && unsent == 0;
  }

 private:
  enum class Stage { dialled, greeted, answered };

  void release() override {
    if (socket_) close_socket(poller_, socket_);
    queue_ = {};
  }

  void connect() {
    VB_LOG(connect, "peer {} over TCP, channel {}: dialling, try {}", peer, hello_.channel, dials_ + 1);
    socket_ = dial(resolver_.identity_of(peer).place);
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
      VB_LOG(connect, "peer {} over TCP, channel {}: {}", peer, hello_.channel,
             stage_ == Stage::greeted ? "hello sent" : "ready");
      return watch(poller_, EPOLL_CTL_MOD, socket_.get(), stage_ == Stage::greeted ? EPOLLIN : EPOLLRDHUP,
                   this);
    }
    const int error = moved == 0 ? 0 : errno;
    if (error == EAGAIN || error == EINTR) return;
    close_socket(poller_, socket_);
    try {
      if (was_dropped(error) && dials_ < most_dials) connect();
    } catch (const std::runtime_error& refusal) {
      context_.report_failure(*this, refusal.what());
    }
  }

  // Once the socket is closed, the next message that must arrive reports the failure.
  void on_event(std::uint32_t events) override {
    if (stage_ != Stage::answered) return greet();
    if ((events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0) close_socket(poller_, socket_);
    flush();
  }

  void flush() {
    const ssize_t sent =
        queue_.empty() ? 0 : ::send(socket_.get(), queue_.data(), queue_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
      if (must_arrive_) return context_.report_failure(*this, failure_text(peer));
      queue_.clear();
    }
    if (sent > 0) queue_.erase(queue_.begin(), queue_.begin() + sent);
    socket_ ? set_blocked(!queue_.empty()) : queue_.shrink_to_fit();
  }

  void set_blocked(bool blocked) {
    if (std::exchange(blocked_, blocked) != blocked)
      watch(poller_, EPOLL_CTL_MOD, socket_.get(), EPOLLRDHUP | (blocked ? EPOLLOUT : 0U), this);
  }

  Context& context_;
  const int poller_;
  const Hello hello_;
  const PeerResolver& resolver_;
  Descriptor socket_;
  Stage stage_ = Stage::dialled;
  int dials_ = 0;
  std::vector<std::byte> queue_;
  bool must_arrive_ = false;  // The message in the queue must arrive.
  bool blocked_ = false;
  bool said_goodbye_ =
      true;  // No message that must arrive has been sent since the hello or the last goodbye.
};

// The endpoint to a peer, whether or not this process has sent to it.
using FindEndpoint = std::function<Endpoint&()>;

class ReceiveSocket final : public EventHandler {
 public:
  ReceiveSocket(Context& context, Descriptor socket, FindEndpoint endpoint, const PeerResolver& resolver)
      : context_(context),
        poller_(context.descriptor()),
        socket_(std::move(socket)),
        endpoint_(std::move(endpoint)),
        resolver_(resolver) {}
  std::atomic<bool> ended{false};
  // After this, only the thread that polls the channel may use the object.
  void start() { watch(poller_, EPOLL_CTL_ADD, socket_.get(), EPOLLIN, this); }
  void shut() { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  void on_event(std::uint32_t /*events*/) override {
    const ssize_t got = recv(socket_.get(), &bytes_[filled_], bytes_.size() - filled_, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
    Endpoint& endpoint = endpoint_();
    if (got <= 0 && !said_goodbye_) context_.report_failure(endpoint, failure_text(endpoint.peer));
    if (got <= 0 || !endpoint.usable()) return end();
    Receiver& receiver = context_.receiver;
    Bytes rest(bytes_.data(), filled_ + got);
    while (rest.size() >= sizeof(Frame)) {
      const auto frame = load<Frame>(rest.data());
      const bool goodbye = frame.type == Frame::goodbye;
      if (frame.size > max_payload ||
          (!goodbye && (frame.type >= message_types || !receiver.handlers[frame.type]))) {
        context_.report_failure_of_all(
            "another job has sent a malformed message; link both to the same Verbena");
        return end();
      }
      said_goodbye_ = goodbye || (said_goodbye_ && resolver_.dispensable(frame.type));
      if (rest.size() < frame.length()) break;
      if (!goodbye && endpoint.usable())
        receiver.handlers[frame.type](receiver, endpoint.peer, frame.header,
                                      rest.subspan(sizeof frame, frame.size));
      rest = rest.subspan(frame.length());
    }
    std::memmove(bytes_.data(), rest.data(), filled_ = rest.size());
  }

  void end() {
    close_socket(poller_, socket_);
    ended = true;
  }

  Context& context_;
  const int poller_;
  Descriptor socket_;
  const FindEndpoint endpoint_;
  const PeerResolver& resolver_;
  alignas(Frame) std::array<std::byte, 2 * max_payload> bytes_;
  std::size_t filled_ = 0;
  bool said_goodbye_ = true;
};

class TcpContext final : public Context, EventHandler {
 public:
  TcpContext(const Identity& own, const PeerResolver& resolver, unsigned channel, Receiver& receiver,
             int service)
      : Context(receiver),
        own_(own),
        resolver_(resolver),
        channel_(channel),
        service_(service),
        poller_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!poller_)
      throw_setup_error("cannot make a descriptor: {}; check the limit on open files", errno_text(errno));
    watch(service_, EPOLL_CTL_ADD, descriptor(), EPOLLIN | EPOLLONESHOT, this);
  }

  Endpoint& endpoint(Peer peer) override {
    SendSocket& socket = socket_to(peer);
    socket.connect_once();
    return socket;
  }
  // Handles one event at a time, since handling one may destroy the object of another.
  bool progress() override { return active_.load(std::memory_order_relaxed) && poll_sockets(); }
  void arm() override { active_ = true; }
  void disarm() override {}
  int descriptor() const override { return poller_.get(); }
  bool drained() override {
    bool all = true;
    for (auto& [peer, connection] : outgoing_) all &= connection.drained();
    return all;
  }

  // The caller holds the service channel's guard, and not necessarily this channel's.
  void adopt(Descriptor socket, const Identity& from) {
    incoming_.remove_if([](const ReceiveSocket& connection) { return connection.ended.load(); });
    const FindEndpoint find = [this, peer = resolver_.admit(from)]() -> Endpoint& { return socket_to(peer); };
    incoming_.emplace_back(*this, std::move(socket), find, resolver_).start();
  }
  void shut() {
    for (ReceiveSocket& connection : incoming_) connection.shut();
  }

 private:
  static constexpr unsigned most_idle_polls = 4096;

  // For the service thread.
  void on_event(std::uint32_t /*events*/) override { active_ = true; }

  [[gnu::noinline]] bool poll_sockets() {
    epoll_event event{};
    if (epoll_wait(descriptor(), &event, 1, 0) == 1) {
      idle_polls_ = 0;
      static_cast<EventHandler*>(event.data.ptr)->on_event(event.events);
      return true;
    }
    if (++idle_polls_ < most_idle_polls) return false;
    // The count stays, so that the poll before a sleep is not followed by as many more.
    idle_polls_ = most_idle_polls;
    active_ = false;
    watch(service_, EPOLL_CTL_MOD, descriptor(), EPOLLIN | EPOLLONESHOT, this);
    return false;
  }

  SendSocket& socket_to(Peer peer) {
    if (const auto known = outgoing_.find(peer); known != outgoing_.end()) return known->second;
    const Hello hello{resolver_.identity_of(peer).secret, channel_, own_};
    return outgoing_.try_emplace(peer, *this, peer, hello, resolver_).first->second;
  }

  const Identity& own_;
  const PeerResolver& resolver_;
  const unsigned channel_;
  const int service_;
  Descriptor poller_;
  std::atomic<bool> active_{false};  // Unless it is set, the service thread is watching `poller_`.
  unsigned idle_polls_ = 0;
  std::map<Peer, SendSocket> outgoing_;
  std::list<ReceiveSocket> incoming_;
};

class Tcp final : public Netmod, EventHandler {
 public:
  Tcp(Identity& own, unsigned channels, PeerResolver resolver)
      : own_(own), resolver_(resolver), contexts_(channels) {
    own.place = listener_.place;
    own.secret = listener_.secret;
  }

  std::string_view name() const override { return "tcp"; }
  const Capabilities& capabilities() const override { return tcp_capabilities; }
  std::string address() const override { return {reinterpret_cast<const char*>(&own_), sizeof own_}; }
  std::unique_ptr<Context> open(unsigned channel, Receiver& receiver) override {
    auto context = std::make_unique<TcpContext>(own_, resolver_, channel, receiver, service_.get());
    contexts_[channel] = context.get();
    if (channel == 0) watch(context->descriptor(), EPOLL_CTL_ADD, listener_.descriptor(), EPOLLIN, this);
    return context;
  }
  int service_descriptor() const override { return service_.get(); }
  void serve() override {
    for (epoll_event event{}; epoll_wait(service_.get(), &event, 1, 0) == 1;)
      static_cast<EventHandler*>(event.data.ptr)->on_event(event.events);
  }
  // This process may still wait for a job that it has spawned. That job must see it as exited, or each could
  // wait for the other.
  void close() override {
    listener_.shut();
    for (TcpContext* context : contexts_) context->shut();
  }

 private:
  void on_event(std::uint32_t /*events*/) override {
    try {
      Hello hello{};
      Descriptor connection = listener_.answer(&hello);
      if (connection && hello.channel < contexts_.size() &&
          ::send(connection.get(), "!", 1, MSG_NOSIGNAL) == 1)
        contexts_[hello.channel]->adopt(std::move(connection), hello.from);
    } catch (const std::runtime_error& error) {
      contexts_[0]->report_failure_of_all(error.what());
    }
  }

  const Identity& own_;
  const PeerResolver resolver_;
  Listener listener_{sizeof(Hello)};
  const Descriptor service_{epoll_create1(EPOLL_CLOEXEC)};
  std::vector<TcpContext*> contexts_;
};

}  // namespace

std::unique_ptr<Netmod> open(Identity& own, unsigned channels, PeerResolver resolver) {
  return std::make_unique<Tcp>(own, channels, resolver);
}

}  // namespace vb::netmod::tcp
