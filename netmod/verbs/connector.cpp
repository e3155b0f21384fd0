#include "netmod/verbs/connector.hpp"

#include <sys/timerfd.h>

#include <algorithm>
#include <random>

#include "base/log.hpp"
#include "base/setting.hpp"
#include "netmod/verbs/rdma_cm.hpp"
#include "netmod/verbs/ud_cm.hpp"

namespace vb::netmod::verbs {
namespace {

IntegerSetting connect_timeout{Category::verbs,
                               "verbs_connect_timeout",
                               120,
                               {1, 1000000},
                               "Seconds for which a peer may leave a new connection unanswered."};

ChoiceSetting method{
    Category::verbs,
    "verbs_connect",
    {"datagram", "rdmacm"},
    "How connections are made. librdmacm needs an IPv4 address on the port, and takes each path "
    "from the routing table and the subnet administrator."};

constexpr long ticks_per_second = 50;
constexpr long second_rail_ticks = 5 * ticks_per_second;

Address make_address(const Device& device, const ConnectionManager& cm) {
  std::random_device random;
  Address address{device.location, std::uint64_t{random()} << 32 | random(), 0, random() & 0xffffff};
  cm.fill_address(address);
  return address;
}

}  // namespace

Connector::Connector(const Device& device, memory::RegistrationCache& cache, const Job& job,
                     bool is_second_rail)
    : device_(device),
      cache_(cache),
      job_(job),
      is_second_rail_(is_second_rail),
      scratch_(device.pd.get(), sizeof(std::uint64_t), IBV_ACCESS_REMOTE_READ),
      cm_(method.index() == 0 ? std::make_unique<UdCm>(device) : make_rdma_cm(device)),
      address_(make_address(device, *cm_)),
      timer_(own(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create")),
      service_(any_of({cm_->descriptor(), timer_.get(), device.context->async_fd})),
      contexts_(job.channels) {}

void Connector::attach(VerbsContext& context) {
  const std::lock_guard guard(mutex_);
  contexts_.at(context.channel) = &context;
}

void Connector::detach(VerbsContext& context) {
  const std::lock_guard guard(mutex_);
  contexts_[context.channel] = nullptr;
  std::erase_if(attempts_, [&](const auto& attempt) { return &attempt.first->context() == &context; });
}

std::string Connector::why_unreachable(Peer peer, const std::string& text) const {
  const std::string cannot = fmt::format("cannot connect to rank {} over {}", peer, device_.name);
  if (text.size() != sizeof(Address))
    return cannot + ": that rank has no RDMA device; run verbena-info on its host";
  const auto address = load<Address>(text.data());
  if (address.location.ethernet != address_.location.ethernet)
    return cannot + ": one is on InfiniBand and the other on RoCE; set VERBENA_DEVICE";
  if ((address.port == 0) != (address_.port == 0))
    return fmt::format("rank {} has another {}; give all ranks the same", peer, method.variable());
  return {};
}

// If the connection has an attempt under way, `retransmit` drops that.
void Connector::fail(Connection& connection, std::string reason) {
  connection.abandoned = true;
  connection.context().defer_failure({connection.peer, std::move(reason)});
}

void Connector::fail_all(const std::string& reason) {
  for (VerbsContext* context : contexts_) {
    if (context != nullptr) context->defer_failure({Failure::all_peers, reason});
  }
}

void Connector::abandon(Connection& connection) {
  const std::lock_guard guard(mutex_);
  connection.abandoned = true;
}

Connection& Connector::connection(VerbsContext& context, Peer peer) {
  if (Connection* known = context.find(peer)) return *known;
  for (Connection& added = context.add(peer);;) {
    try {
      added.create_qp();
    } catch (const std::system_error& error) {
      const bool memlock = is_memlock_error(error.code().value());
      if (memlock && cache_.evict()) continue;
      fail(added, fmt::format("cannot connect to rank {} over {}: {}; {}", peer, device_.name, error.what(),
                              memlock ? memlock_remedy() : "see the kernel's log"));
    }
    return added;
  }
}

QpInfo Connector::qp_info(const Connection& connection) const {
  return {address_,
          {address_of(scratch_.data()), scratch_.mr().rkey},
          connection.qpn(),
          connection.context().credits_per_peer()};
}

int Connector::send_handshake(const Connection& connection, const Address& to) {
  const int error = cm_->send(connection.peer, to,
                              {to.secret, Handshake::current_version, connection.stage, job_.self,
                               connection.context().channel, qp_info(connection)});
  VB_LOG(connect, "rank {} over {}, channel {}: handshake sent by {}: {}", connection.peer, device_.name,
         connection.context().channel, method.value_text(), errno_text(error));
  return error;
}

Connection& Connector::connect(VerbsContext& context, Peer peer) {
  std::unique_lock guard(mutex_);
  Connection& wanted = connection(context, peer);
  if (wanted.stage == Stage::ready || wanted.abandoned || attempts_.contains(&wanted)) return wanted;
  if (peer == job_.self) {
    if (const int error = wanted.connect(Path::between(device_, address_, address_), qp_info(wanted))) {
      fail(wanted, fmt::format("cannot connect {} to itself: {}", device_.name, errno_text(error)));
    } else {
      wanted.stage = Stage::ready;
    }
    return wanted;
  }
  // The launcher may be slow or busy, so it is asked outside the mutex, and never about a peer whose
  // handshake has already brought its address.
  Address to = wanted.remote_qp().address;
  if (wanted.stage == Stage::created) {
    guard.unlock();
    const std::string address = job_.address_of(peer);
    guard.lock();
    if (std::string reason = why_unreachable(peer, address); !reason.empty()) {
      fail(wanted, std::move(reason));
      return wanted;
    }
    to = load<Address>(address.data());
  }
  begin(wanted, to);
  return wanted;
}

void Connector::begin(Connection& wanted, const Address& to) {
  if (wanted.stage == Stage::ready || wanted.abandoned || attempts_.contains(&wanted)) return;
  if (attempts_.empty()) set_timer(true);
  attempts_.emplace(&wanted,
                    Attempt{.to = to, .error = send_handshake(wanted, to), .after_closing = closing});
}

bool Connector::is_acceptable(const Handshake& handshake) const {
  return handshake.secret == address_.secret && handshake.version == Handshake::current_version &&
         handshake.stage <= Stage::ready && handshake.from < job_.size && handshake.from != job_.self &&
         handshake.channel < contexts_.size() && contexts_[handshake.channel] != nullptr &&
         is_valid(handshake.qp_info) &&
         handshake.qp_info.address.location.ethernet == address_.location.ethernet;
}

void Connector::answer(const ConnectionManager::Delivery& delivery) {
  const Handshake& handshake = delivery.handshake;
  VerbsContext& context = *contexts_[handshake.channel];
  Connection& accepted = connection(context, handshake.from);
  if (accepted.abandoned) return;
  if (delivery.path && handshake.stage == Stage::created) {
    if (handshake.from > job_.self) return begin(accepted, handshake.qp_info.address);
    if (accepted.stage != Stage::created) return;
  }
  if (accepted.stage == Stage::created) {
    const Path path = delivery.path.value_or(Path::between(device_, address_, handshake.qp_info.address));
    // On RoCE this resolves the peer's MAC address, which can time out. The peer then repeats its handshake.
    if (const int error = accepted.connect(path, handshake.qp_info)) {
      VB_LOG(connect, "rank {} over {}, channel {}: ibv_modify_qp: {}", accepted.peer, device_.name,
             context.channel, errno_text(error));
      if (error == ETIMEDOUT || error == EHOSTUNREACH || is_second_rail_) return;
      return fail(
          accepted,
          fmt::format(
              "cannot connect to rank {} over {}: ibv_modify_qp: {}; check VERBENA_VERBS_GID_INDEX on both",
              handshake.from, device_.name, errno_text(error)));
    }
  }
  if (handshake.stage != Stage::created && accepted.stage.exchange(Stage::ready) != Stage::ready) {
    attempts_.erase(&accepted);
    context.wake();
  }
  if (handshake.stage != Stage::ready) send_handshake(accepted, accepted.remote_qp().address);
}

void Connector::retransmit() {
  std::erase_if(attempts_, [this](const auto& attempt) {
    return attempt.first->stage == Stage::ready || attempt.first->abandoned ||
           (is_second_rail_ && attempt.second.ticks >= second_rail_ticks);
  });
  if (attempts_.empty()) set_timer(false);
  for (auto& [connection, attempt] : attempts_) {
    if (++attempt.ticks > connect_timeout.get() * ticks_per_second && !is_second_rail_ &&
        attempt.after_closing == closing) {
      fail(*connection, fmt::format("rank {} has not answered over {} for {} s{}; check that it runs and "
                                    "that both are on one network "
                                    "(VERBENA_DEVICE), or raise {}",
                                    connection->peer, device_.name, connect_timeout.get(),
                                    attempt.error != 0 ? " (" + errno_text(attempt.error) + ")" : "",
                                    connect_timeout.variable()));
      continue;
    }
    if (attempt.ticks <= attempt.next_try) continue;
    attempt.error = send_handshake(*connection, attempt.to);
    if (attempt.error != ENOBUFS)
      attempt.next_try = attempt.ticks + std::min(attempt.ticks, ticks_per_second);
  }
}

void Connector::set_timer(bool running) const {
  const timespec tick{0, running ? 1'000'000'000 / ticks_per_second : 0};
  const itimerspec period{tick, tick};
  timerfd_settime(timer_.get(), 0, &period, nullptr);
}

void Connector::handle_async_events() {
  for (ibv_async_event event; ibv_get_async_event(device_.context.get(), &event) == 0;
       ibv_ack_async_event(&event)) {
    const char* cause = ibv_event_type_str(event.event_type);
    VB_LOG(connect, "{} reports an event: {}", device_.name, cause);
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL:
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_SRQ_ERR:
        fail_all(fmt::format("{} has failed: {}; see the kernel's log", device_.name, cause));
        break;
      // The queue pair, and so its connection, cannot be destroyed before the event is acknowledged.
      case IBV_EVENT_QP_LAST_WQE_REACHED: {
        auto& connection = *static_cast<Connection*>(event.element.qp->qp_context);
        connection.last_wqe_reached = true;
        connection.context().announce_deferred();
        break;
      }
      // If one of these matters, a request fails as well, and that names the peer.
      case IBV_EVENT_PORT_ERR:
        if (event.element.port_num == device_.route.port) warn("the link of {} has gone down", device_.name);
        break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
        warn("{} has closed a connection: {}", device_.name, cause);
        break;
      default:
        break;
    }
  }
}

void Connector::serve() {
  const std::lock_guard guard(mutex_);
  handle_async_events();
  try {
    while (const auto delivery = cm_->receive()) {
      if (is_acceptable(delivery->handshake)) answer(*delivery);
    }
  } catch (const std::runtime_error& error) {
    fail_all(fmt::format("{} can accept no more connections: {}", device_.name, error.what()));
  }
  if (std::uint64_t ticks = 0; read(timer_.get(), &ticks, sizeof ticks) > 0) retransmit();
}

}  // namespace vb::netmod::verbs
