// The connector's endpoints and leases.
#include "netmod/verbs/connector.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/setting.hpp"
#include "netmod/verbs/rdma_cm.hpp"
#include "netmod/verbs/ud_cm.hpp"

namespace vb::netmod::verbs {
namespace {

IntegerSetting connect_timeout{Category::verbs,
                               "verbs_connect_timeout",
                               120,
                               {1, 1000000},
                               "Seconds for which a peer may leave a handshake or a datagram unanswered."};

ChoiceSetting method{
    Category::verbs,
    "verbs_connect",
    {"datagram", "rdmacm"},
    "How connections are made. librdmacm needs an IPv4 address on the port, and takes each path "
    "from the routing table and the subnet administrator."};

FlagSetting recovery{
    Category::verbs, "verbs_recovery", true,
    "Outlast a link that fails, by the second rail or by waiting for it. Off ends the job at "
    "the first broken connection."};

Counter evictions{Category::verbs, "verbs_evictions",
                  "Connections that this process chose to close, in order to stay within its bound."};

// One channel's address, from the start of what Connector::published_address returned.
Address read_address(std::string_view text, unsigned channel) {
  const std::size_t size = Connector::published_size(text);
  Address address = size != 0 ? load<Address>(text.data()) : Address{};
  if (const std::size_t at = sizeof address + 1 + channel * sizeof address.ud; at < size)
    address.ud = load<UdAddress>(&text[at]);
  return address;
}

Address make_address(const Device& device, const ConnectionManager& cm) {
  Address address{device.location, random_number()};
  cm.fill_address(address);
  return address;
}

}  // namespace

Connector::Connector(const Device& device, memory::RegistrationCache& cache, const Job& job,
                     ConnectionPool& pool)
    : device_(device),
      cache_(cache),
      job_(job),
      pool_(pool),
      port_(device),
      scratch_(device.pd.get(), sizeof(std::uint64_t), IBV_ACCESS_REMOTE_READ),
      handles_(device),
      cm_(method.index() == 0 ? std::make_unique<UdCm>(device, handles_) : make_rdma_cm(device)),
      address_(make_address(device, *cm_)),
      wake_(own(eventfd(0, EFD_CLOEXEC), "eventfd")),
      service_(any_of({cm_->descriptor(), alarm_.descriptor(), wake_.get(), handles_.descriptor(),
                       device.context->async_fd})),
      contexts_(job.channels),
      random_(random_number()) {}

Clock::duration Connector::timeout() { return std::chrono::seconds(connect_timeout.get()); }

bool Connector::recovers() { return recovery.get(); }

// The address, the number of channels, and each channel's UdAddress.
std::string Connector::published_address() const {
  std::string text;
  const auto append = [&](Bytes bytes) {
    text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  append(bytes_of(address_));
  text += static_cast<char>(contexts_.size());
  for (const VerbsContext* context : contexts_)
    append(bytes_of(context != nullptr ? context->ud_address() : UdAddress{}));
  return text;
}

std::size_t Connector::published_size(std::string_view text) {
  if (text.size() <= sizeof(Address)) return 0;
  const std::size_t size =
      sizeof(Address) + 1 + static_cast<unsigned char>(text[sizeof(Address)]) * sizeof(UdAddress);
  return size <= text.size() ? size : 0;
}

void Connector::attach(VerbsContext& context) {
  const std::lock_guard guard(pool_.mutex);
  for (const int descriptor : context.service_descriptors()) add_to(service_, descriptor);
  contexts_.at(context.channel) = &context;
}

void Connector::detach(VerbsContext& context) {
  const std::lock_guard guard(pool_.mutex);
  contexts_[context.channel] = nullptr;
  std::erase_if(leases_, [&](auto& entry) {
    if (&entry.second.context != &context) return false;
    pool_.remove(const_cast<Lease&>(entry.second));
    return true;
  });
}

VerbsEndpoint& Connector::endpoint(VerbsContext& context, Peer peer, const Address& address,
                                   const SecondRail& second) {
  VerbsEndpoint* known = context.find(peer);
  return known != nullptr
             ? *known
             : context.add(peer, handles_.rails_of(address, second.location), address, second.ud);
}

VerbsEndpoint& Connector::add(VerbsContext& context, Peer peer, const Address& address,
                              const SecondRail& second) {
  const std::lock_guard guard(pool_.mutex);
  VerbsEndpoint& made = endpoint(context, peer, address, second);
  if (uses_rdma_cm()) made.learn_second_rail(handles_.rails_of(made.address(), second.location), second.ud);
  return made;
}

VerbsEndpoint& Connector::look_up(VerbsContext& context, Peer peer) {
  if (peer == job_.self) {
    Address own = address_;
    own.ud = context.ud_address();
    return add(context, peer, own, context.second_rail());
  }
  // The launcher may be slow or busy, so it is asked outside the mutex.
  const std::string text = job_.address_of(peer);
  const std::size_t size = published_size(text);
  const Address address = read_address(text, context.channel);
  const Address second = read_address(std::string_view(text).substr(size), context.channel);
  const std::string reason =
      size == 0 ? "that rank has no RDMA device; run verbena-info on its host"
      : address.location.ethernet != address_.location.ethernet
          ? "one is on InfiniBand and the other on RoCE; set VERBENA_DEVICE"
      : (address.port == 0) != (address_.port == 0)
          ? fmt::format("that rank has another {}; give all ranks the same", method.variable())
          : "";
  VerbsEndpoint& made =
      add(context, peer, address, second.ud.qpn != 0 ? SecondRail{second.location, second.ud} : SecondRail{});
  if (reason.empty()) return made;
  device_.rail != 0
      ? made.close()
      : made.fail(fmt::format("cannot connect to rank {} over {}: {}", peer, device_.name, reason));
  return made;
}

Connector::Lease& Connector::lease_for(VerbsContext& context, VerbsEndpoint& endpoint) {
  return leases_.try_emplace(&endpoint, *this, context, endpoint).first->second;
}

Connector::Lease* Connector::find(const VerbsEndpoint& endpoint) {
  const auto found = leases_.find(&endpoint);
  return found != leases_.end() ? &found->second : nullptr;
}

void Connector::request(VerbsContext& context, VerbsEndpoint& endpoint, Demand demand) {
  const std::lock_guard guard(pool_.mutex);
  Lease& lease = lease_for(context, endpoint);
  lease.needed |= demand == Demand::needed;
  VB_LOG(connect, "rank {} over {}, channel {}: a connection is {}", endpoint.peer, device_.name,
         context.channel, demand == Demand::needed ? "needed" : "wanted for speed");
  // The loopback is outside the pool, unless the adapter has no queue pair left for it.
  if (lease.connection || (endpoint.peer == job_.self && !pool_.knows(lease) && start(lease))) return;
  if (demand == Demand::needed) {
    pool_.call(lease);
  } else if (!pool_.knows(lease) && !pool_.offer(lease, Clock::now())) {
    return settle(lease);
  }
  rebalance();
}

bool Connector::start(Lease& lease) {
  VB_ASSERT(!lease.connection);
  while (!lease.connection) {
    try {
      last_serial_ = last_serial_ % UINT32_MAX + 1;
      lease.connection = lease.context.make_connection(lease.endpoint, last_serial_, random_() & 0xffffff);
    } catch (const std::system_error& error) {
      lease.error = error.code().value();
      if (is_memlock_error(lease.error) && cache_.evict()) continue;
      VB_LOG(connect, "rank {} over {}, channel {}: {}", lease.endpoint.peer, device_.name,
             lease.context.channel, error.what());
      return false;
    }
  }
  lease.connection->last_use.set(pool_.epoch);
  lease.after_closing = closing;
  lease.timer = {};
  lease.error = 0;
  if (lease.endpoint.peer != job_.self) {
    try_handshake(lease, Clock::now());
  } else if (connect(lease, {{.address = address_, .qp_info = qp_info(*lease.connection)}})) {
    mark_ready(lease);
    // The port may have gone down since the caller looked. A loopback would keep the CPU from doing atomics.
    if (recovers() && port_.down() && port_.has_other_rail()) condemn(lease);
  }
  return true;
}

void Connector::Lease::evict() {
  VB_LOG(connect, "rank {} over {}, channel {}: the least recently used of {} connections", endpoint.peer,
         connector.device_.name, context.channel, connector.pool_.holders().size());
  evictions.add();
  connection->closing = true;
  context.announce_deferred();
}

void Connector::mark_ready(Lease& lease) {
  if (lease.connection->discarded || lease.connection->stage == Stage::ready) return;
  lease.connection->stage = Stage::ready;
  lease.context.pass(*lease.connection);
}

void Connector::confirm(VerbsEndpoint& endpoint, std::uint32_t serial, std::uint32_t peer_serial) {
  const std::lock_guard guard(pool_.mutex);
  Lease* lease = find(endpoint);
  const Connection* connection = lease != nullptr ? lease->connection.get() : nullptr;
  if (connection == nullptr || connection->serial != serial || connection->remote_qp().serial != peer_serial)
    return;
  mark_ready(*lease);
  rebalance();
}

void Connector::condemn(Lease& lease) {
  Connection* connection = lease.connection.get();
  if (connection == nullptr || connection->stage == Stage::created || connection->discarded) return;
  connection->closing = connection->condemned = true;
  mark_ready(lease);
  lease.context.announce_deferred();
}

void Connector::withdraw(VerbsEndpoint& endpoint) {
  const std::lock_guard guard(pool_.mutex);
  Lease* lease = find(endpoint);
  if (lease == nullptr) return;
  VB_LOG(connect, "rank {} over {}, channel {}: no connection is needed for now", endpoint.peer, device_.name,
         lease->context.channel);
  lease->needed = lease->called = false;
  if (!lease->connection || lease->connection->stage == Stage::created) {
    settle(*lease);
  } else if (!lease->established()) {
    condemn(*lease);
  }
  rebalance();
}

std::vector<Connection*> Connector::hand_over(VerbsContext& context) {
  const std::lock_guard guard(pool_.mutex);
  std::vector<Connection*> passed = context.take_passed();
  for (const Connection* each : passed) {
    Lease& lease = *find(each->endpoint());
    if (!each->discarded) lease.needed = lease.called = false;
  }
  return passed;
}

// A queue pair that can receive may have taken buffers from the shared queue, so the context must drain it.
void Connector::give_up(Lease& lease) {
  Connection& connection = *lease.connection;
  VB_LOG(connect, "rank {} over {}, channel {}: the handshake is given up", lease.endpoint.peer, device_.name,
         lease.context.channel);
  lease.called = false;
  if (connection.stage == Stage::created) return settle(lease);
  connection.closing = connection.discarded = true;
  lease.context.pass(connection);
}

void Connector::settle(Lease& lease) {
  if (lease.connection) send_gone(lease);
  lease.connection.reset();
  pool_.remove(lease);
  if (!lease.endpoint.abandoned()) {
    if (lease.called) pool_.answer(lease);
    if (lease.needed) pool_.call(lease);
  }
  if (!pool_.knows(lease)) leases_.erase(&lease.endpoint);
}

void Connector::retire(Connection& connection) {
  const std::lock_guard guard(pool_.mutex);
  settle(*find(connection.endpoint()));
  rebalance();
}

void Connector::abandon(VerbsEndpoint& endpoint) {
  const std::lock_guard guard(pool_.mutex);
  Lease* lease = find(endpoint);
  if (lease == nullptr) return;
  if (!lease->connection || lease->connection->stage == Stage::created) {
    settle(*lease);
  } else {
    lease->connection->discarded = true;
    lease->connection->release();
  }
  rebalance();
}

void Connector::rebalance() {
  pool_.rebalance(Clock::now());
  alarm_.set(pool_.retry_at());
}

void Connector::meet(Peer peer, std::string_view published) {
  if (published_size(published) == 0) return;
  const std::lock_guard guard(remote_jobs_mutex_);
  remote_job_peers_[load<Address>(published.data()).secret] = peer;
}

std::optional<Peer> Connector::sender_of(std::uint64_t secret, Peer from, const Address& sender) const {
  if (secret != address_.secret || !is_valid(sender) ||
      sender.location.ethernet != address_.location.ethernet)
    return std::nullopt;
  if (from < job_.size) return from;
  const std::lock_guard guard(remote_jobs_mutex_);
  const auto found = remote_job_peers_.find(sender.secret);
  return found != remote_job_peers_.end() ? std::optional(found->second) : std::nullopt;
}

std::string Connector::why_silent(Peer peer, int error) const {
  if (port_.down()) {
    return fmt::format(
        "rank {} has been out of reach for {} s, and the link of {} is down; repair it, or raise {}", peer,
        connect_timeout.get(), port_.port_and_host(), connect_timeout.variable());
  }
  return fmt::format(
      "rank {} has not answered over {} for {} s{}; check that it runs, that its link is up and that both "
      "are on one network (VERBENA_DEVICE), or raise {}",
      peer, device_.name, connect_timeout.get(),
      error != 0 && error != EINPROGRESS ? " (" + errno_text(error) + ")" : "", connect_timeout.variable());
}

void Connector::wake_service_thread() const { eventfd_write(wake_.get(), 1); }

void Connector::serve() {
  const std::lock_guard guard(pool_.mutex);
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(service_.get(), events.data(), events.size(), 0);
  bool may_have_handshakes = false;
  for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
    const int ready = event.data.fd;
    eventfd_t unused = 0;
    if (ready == device_.context->async_fd) handle_async_events();
    if (ready == handles_.descriptor() && eventfd_read(ready, &unused) == 0) resume_after_look_up();
    if (ready == alarm_.descriptor()) run_timers(Clock::now());
    may_have_handshakes |=
        ready == cm_->descriptor() || (ready == wake_.get() && eventfd_read(ready, &unused) == 0);
    for (VerbsContext* context : contexts_) {
      if (context != nullptr) context->serve(ready);
    }
  }
  if (may_have_handshakes) receive_handshakes();
  rebalance();
}

}  // namespace vb::netmod::verbs
