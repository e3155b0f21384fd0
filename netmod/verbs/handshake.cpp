// The protocol that connects two queue pairs, with the stages of wire.hpp. A handshake names the serial
// numbers of both, so one that was meant for an earlier connection of the same two ranks does no harm.
#include "base/log.hpp"
#include "netmod/verbs/connector.hpp"
#include "netmod/verbs/ud_cm.hpp"

namespace vb::netmod::verbs {
namespace {

Counter busy_answers{Category::verbs, "verbs_busy_answers",
                     "Requests for a connection that found no queue pair to spare here."};

constexpr std::chrono::seconds optional_timeout{5};
// After so many, the service thread lets go of the mutex and sees to its other work.
constexpr int most_handshakes_at_once = 32;

}  // namespace

QpInfo Connector::qp_info(const Connection& connection) const {
  return {{address_of(scratch_.data()), scratch_.mr().rkey},
          connection.qpn(),
          connection.psn,
          connection.serial,
          connection.index};
}

Handshake Connector::handshake(const VerbsContext& context, const VerbsEndpoint& to, Stage stage) const {
  Handshake made{to.address().secret,
                 Handshake::current_version,
                 0,
                 stage,
                 name_for(to.peer),
                 context.channel,
                 address_};
  made.address.ud = context.ud_address();
  made.second_rail = context.second_rail();
  return made;
}

void Connector::send_handshake(Lease& lease) {
  const Connection& connection = *lease.connection;
  Handshake made = handshake(lease.context, lease.endpoint, connection.stage);
  made.insists = lease.insists;
  made.qp_info = qp_info(connection);
  made.peer_serial = connection.remote_qp().serial;
  lease.error = cm_->send(lease.endpoint.peer, lease.endpoint.address(), made);
  VB_LOG(connect, "rank {} over {}, channel {}: handshake {} sent: {}", lease.endpoint.peer, device_.name,
         lease.context.channel, static_cast<int>(made.stage), errno_text(lease.error));
}

void Connector::send_gone(const Lease& lease) {
  if (lease.endpoint.peer == job_.self) return;
  Handshake made = handshake(lease.context, lease.endpoint, Stage::gone);
  made.qp_info.serial = lease.connection->serial;
  cm_->send(lease.endpoint.peer, lease.endpoint.address(), made);
}

void Connector::nudge(const VerbsContext& context, const VerbsEndpoint& endpoint) {
  if (uses_rdma_cm()) return;
  const std::lock_guard guard(pool_.mutex);
  cm_->send(endpoint.peer, endpoint.address(), handshake(context, endpoint, Stage::nudge));
}

bool Connector::probe(Peer peer) {
  const std::string text = job_.address_of(peer);
  if (uses_rdma_cm() || published_size(text) == 0) return uses_rdma_cm();
  const auto to = load<Address>(text.data());
  const std::lock_guard guard(pool_.mutex);
  cm_->send(peer, to, {to.secret, Handshake::current_version, 0, Stage::probe, name_for(peer), 0, address_});
  return probed_by_.contains(peer);
}

void Connector::try_handshake(Lease& lease, Clock::time_point now) {
  if (&lease != answering_) send_handshake(lease);
  lease.timer.start(now, random_);
  alarm_.set(lease.timer.deadline());
}

void Connector::postpone(Lease& lease) {
  lease.timer.postpone(Clock::now(), random_);
  alarm_.set(lease.timer.deadline());
}

bool Connector::connect(Lease& lease, const Delivery& delivery) {
  const Handshake& theirs = delivery.handshake;
  Connection& connection = *lease.connection;
  const Path path = delivery.path.value_or(
      Path::between(device_, qp_info(connection), theirs.address.location, theirs.qp_info));
  const int error = connection.connect(path, theirs.address.location, theirs.qp_info);
  if (error == 0) return true;
  VB_LOG(connect, "rank {} over {}, channel {}: ibv_modify_qp: {}", lease.endpoint.peer, device_.name,
         lease.context.channel, errno_text(error));
  // On RoCE this looks the peer's MAC address up again, which can time out, and it needs the port's GID. The
  // handshake is then repeated.
  const bool is_loopback = lease.endpoint.peer == job_.self;
  const bool may_pass = recovers() && port_.excuses_failure(path.route);
  if (may_pass || (!is_loopback && (error == ETIMEDOUT || error == EHOSTUNREACH || device_.rail != 0))) {
    if (is_loopback) lease.context.defer_doubt(lease.endpoint);
    // librdmacm cannot repeat a part of it. EINVAL may mean that the link's failure has stopped the queue
    // pair.
    if (delivery.path || (may_pass && error == EINVAL && !is_loopback)) give_up(lease);
    return false;
  }
  lease.context.defer_failure(
      {lease.endpoint.peer,
       fmt::format(
           "cannot connect to rank {} over {}: ibv_modify_qp: {}; check VERBENA_VERBS_GID_INDEX on both",
           lease.endpoint.peer, device_.name, errno_text(error))});
  return false;
}

void Connector::answer_request(VerbsContext& context, VerbsEndpoint& from, const Delivery& delivery) {
  const Handshake& request = delivery.handshake;
  Lease& lease = lease_for(context, from);
  if (!lease.connection || lease.closing()) lease.called |= request.insists != 0;
  if (!lease.connection) {
    request.insists != 0 || lease.needed ? pool_.answer(lease) : void(pool_.offer(lease, Clock::now()));
    answering_ = &lease;
    rebalance();
    answering_ = nullptr;
  }
  Connection* connection = lease.connection.get();
  // librdmacm never repeats a request, so a new one means that the peer has given the last one up.
  if (connection != nullptr && delivery.path && is_lower(from) && !lease.established() &&
      connection->stage == Stage::connected)
    give_up(lease);
  if (connection == nullptr || lease.established()) {
    Handshake busy = handshake(context, from, Stage::busy);
    busy.peer_serial = request.qp_info.serial;
    cm_->send(from.peer, from.address(), busy);
    if (connection != nullptr) return;
    busy_answers.add();
    if (!pool_.knows(lease)) leases_.erase(&from);
    return;
  }
  const bool only_asks = delivery.path && !is_lower(from);
  if (only_asks ? connection->stage == Stage::created
                : connection->stage == Stage::connected || connect(lease, delivery))
    send_handshake(lease);
}

void Connector::answer(const Delivery& delivery) {
  const Handshake& theirs = delivery.handshake;
  const std::optional<Peer> sender = sender_of(theirs.secret, theirs.from, theirs.address);
  if (!sender || *sender == job_.self || theirs.version != Handshake::current_version ||
      theirs.stage > Stage::probe || theirs.channel >= contexts_.size() ||
      contexts_[theirs.channel] == nullptr || (theirs.stage <= Stage::ready && !is_valid(theirs.qp_info)))
    return;
  if (theirs.stage == Stage::nudge) return contexts_[theirs.channel]->announce_deferred();
  if (theirs.stage == Stage::probe) return void(probed_by_.insert(*sender));
  // Once the address handle exists, connecting the queue pair finds the MAC address in the kernel's cache.
  if (!uses_rdma_cm() && handles_.handle(handles_.port_of(theirs.address)) == nullptr) {
    if (unresolved_.size() == UdCm::sizes.receives) unresolved_.clear();
    return unresolved_.push_back(delivery);
  }
  VerbsContext& context = *contexts_[theirs.channel];
  VerbsEndpoint& from = endpoint(context, *sender, theirs.address, theirs.second_rail);
  if (from.abandoned()) return;
  if (theirs.stage == Stage::created) return answer_request(context, from, delivery);

  Lease* lease = find(from);
  Connection* ours = lease != nullptr ? lease->connection.get() : nullptr;
  if (ours != nullptr && ours->discarded) ours = nullptr;
  const bool names_ours = ours != nullptr && theirs.peer_serial == ours->serial;
  const bool is_partner =
      ours != nullptr && ours->stage != Stage::created && ours->remote_qp().serial == theirs.qp_info.serial;
  if (theirs.stage == Stage::busy) {
    // With librdmacm the lower rank rejects every request of the higher, so that says nothing of its room.
    const bool only_asked = uses_rdma_cm() && is_lower(from);
    if (names_ours && ours->stage == Stage::created && (lease->insists || !only_asked))
      lease->insists && !pool_.has_too_many_calls() ? postpone(*lease) : give_up(*lease);
  } else if (theirs.stage == Stage::gone) {
    if (is_partner && ours->stage != Stage::ready) return give_up(*lease);
    if (is_partner && !ours->peer_gone.exchange(true)) context.announce_deferred();
  } else if (names_ours && (is_partner || ours->stage == Stage::created)) {
    if (!is_partner && !connect(*lease, delivery)) return;
    mark_ready(*lease);
    if (theirs.stage == Stage::connected) send_handshake(*lease);
  } else if (!uses_rdma_cm()) {
    Handshake gone = handshake(context, from, Stage::gone);
    gone.qp_info.serial = theirs.peer_serial;
    cm_->send(from.peer, from.address(), gone);
  }
}

void Connector::receive_handshakes() {
  try {
    for (int count = 0; const auto delivery = cm_->receive();) {
      answer(*delivery);
      if (++count == most_handshakes_at_once) return wake_service_thread();
    }
  } catch (const std::runtime_error& error) {
    fail_all(fmt::format("{} can accept no more connections: {}", device_.name, error.what()));
  }
}

std::vector<Connector::Lease*> Connector::handshakes_under_way() const {
  std::vector<Lease*> found;
  for (Claim* holder : pool_.holders()) {
    auto* lease = static_cast<Lease*>(holder);
    if (&lease->connector == this && !lease->established()) found.push_back(lease);
  }
  return found;
}

void Connector::resume_after_look_up() {
  for (const Delivery& delivery : std::exchange(unresolved_, {})) answer(delivery);
  for (Lease* lease : handshakes_under_way()) {
    if (lease->error != 0) send_handshake(*lease);
  }
  for (VerbsContext* context : contexts_) {
    if (context != nullptr) context->announce_deferred();
  }
}

// A queue pair that can receive may already be in the peer's use. So it must be recovered, or else its loss
// is a failure too, until peers begin to exit.
void Connector::time_out(Lease& lease) {
  if (recovers() && device_.rail == 0 && lease.connection->stage == Stage::connected && !lease.insists &&
      !closing)
    return condemn(lease);
  const bool matters = closing ? lease.insists && lease.after_closing
                               : lease.insists || lease.connection->stage == Stage::connected;
  if (matters && device_.rail == 0)
    lease.context.defer_failure({lease.endpoint.peer, why_silent(lease.endpoint.peer, lease.error)});
  if (matters || lease.insists) lease.needed = false;
  give_up(lease);
}

void Connector::run_timers(Clock::time_point now) {
  alarm_.silence();
  alarm_.expire(now);
  for (Lease* lease : handshakes_under_way()) {
    const bool optional = !lease->insists && lease->connection->stage == Stage::created;
    if (lease->timer.deadline() > now) {
      alarm_.set(lease->timer.deadline());
    } else if (lease->timer.silence() >=
               (optional ? std::min<Clock::duration>(optional_timeout, timeout()) : timeout())) {
      time_out(*lease);
    } else {
      if (recovers() && device_.rail == 0 && lease->timer.silence() >= doubt_after)
        lease->context.defer_doubt(lease->endpoint);
      try_handshake(*lease, now);
    }
  }
  auto* starved = static_cast<Lease*>(pool_.starved(now, timeout()));
  if (starved == nullptr) return;
  if (starved->needed || (starved->called && !closing)) {
    starved->context.defer_failure(
        {starved->endpoint.peer,
         fmt::format(
             "cannot connect to rank {}: {} has refused every queue pair for too long ({}); {}",
             starved->endpoint.peer, starved->context.device.name, errno_text(starved->error),
             is_memlock_error(starved->error) ? memlock_remedy() : "see the limits of the rdma cgroup")});
  }
  starved->needed = starved->called = false;
  starved->connector.settle(*starved);
}

}  // namespace vb::netmod::verbs
