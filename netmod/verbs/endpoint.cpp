// An endpoint's choice between datagrams and a connection, and its end.
#include "netmod/verbs/endpoint.hpp"

#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

// A peer is busy, and worth a connection, if it gets this many of the channel's last so many datagrams.
constexpr std::uint8_t busy_datagrams = 16;
constexpr unsigned among_last = 1024, period = 128;

}  // namespace

VerbsEndpoint::VerbsEndpoint(VerbsContext& context, Peer peer, const RemoteRails& rails,
                             const Address& address, UdAddress second_rail)
    : Endpoint(peer, context.device.capabilities),
      connection_(&context.placeholder()),
      rails_(&rails),
      secret_(address.secret),
      cm_number_(address.ip != 0 ? address.port : address.qpn),
      ud_(address.ud),
      second_qpn_(second_rail.qpn) {}

Address VerbsEndpoint::address() const {
  const RemotePort& port = rails_->first;
  return port.ip != 0 ? Address{port.location, secret_, 0, ud_, port.ip, cm_number_}
                      : Address{port.location, secret_, cm_number_, ud_};
}

void VerbsEndpoint::learn_second_rail(const RemoteRails& rails, UdAddress ud) {
  rails_ = &rails;
  second_qpn_ = ud.qpn;
}

VerbsContext& VerbsEndpoint::context() const { return connection_->context(); }
Tunnel& VerbsEndpoint::tunnel() const { return context().tunnel_; }
bool VerbsEndpoint::has_connection() const { return connection_ != &context().placeholder(); }

bool VerbsEndpoint::is_diverted() const { return path_ != 0 || context().connector_.port().down(); }

bool VerbsEndpoint::takes_tunnel() const {
  return !has_connection() && is_diverted() && usable() && Connector::recovers();
}

void VerbsEndpoint::doubt() {
  VerbsContext& owner = context();
  if (!usable() || has_connection()) return;
  if (is_diverted() || peer == owner.self_) {
    waits_ = false;
    owner.connector_.withdraw(*this);
  } else if (owner.ud_->has_other_path(*this)) {
    owner.ud_->ping(*this);
  }
}

Post VerbsEndpoint::refuse() {
  if (!usable()) return Post::failed;
  if (has_connection()) return Post::retry;
  VerbsContext& owner = context();
  if (!waits_) {
    waits_ = true;
    owner.connector_.request(owner, *this, Demand::needed);
  }
  owner.open_ready_connections();
  return refusal();
}

std::byte* VerbsEndpoint::reserve_datagram(std::size_t size) {
  if (!usable()) return nullptr;
  VerbsContext& owner = context();
  const bool fits =
      peer != owner.self_ && !owner.connector_.uses_rdma_cm() && size <= owner.ud_->longest_payload(*this);
  if (fits || takes_tunnel()) {
    if (!owner.tunnel_.admits(*this)) return nullptr;
    return fits ? owner.ud_->reserve(*this) : owner.tunnel_.reserve();
  }
  (void)refuse();
  return nullptr;
}

void VerbsEndpoint::commit_datagram(MessageType type, Header header, std::size_t size) {
  VerbsContext& owner = context();
  if (owner.tunnel_.has_reserved()) return owner.tunnel_.commit(*this, type, header, size);
  owner.ud_->commit(*this, DatagramKind::message, type, header, size);
  const auto now = static_cast<std::uint8_t>(owner.ud_->sent() / period);
  if (static_cast<std::uint8_t>(now - recent_since_) > among_last / period) {
    recent_since_ = now;
    recent_ = 0;
  }
  // If no connection comes of it, the count wraps round, and so asks again after 256 more.
  if (++recent_ == busy_datagrams && !is_diverted()) owner.connector_.request(owner, *this, Demand::optional);
}

void VerbsEndpoint::note_missed_read() {
  if (!usable() || has_connection() || is_diverted()) return;
  if (recent_++ == 0) context().connector_.request(context(), *this, Demand::optional);
  context().open_ready_connections();
}

void VerbsEndpoint::fail(std::string reason) {
  VerbsContext& owner = context().first_rail();
  // The first rail may have no endpoint for the peer, because the peer may have called this rail alone.
  if (VerbsEndpoint* first = owner.find(peer)) owner.report_failure(*first, std::move(reason));
  close();
}

void VerbsEndpoint::release() {
  if (abandoned_.exchange(true)) return;
  VerbsContext& owner = context();
  if (owner.ud_) owner.ud_->forget(*this);
  if (tunnelled_) owner.announce_deferred();
  owner.connector_.abandon(*this);
  for (const VerbsContext* rail : owner.other_rails_) {
    if (VerbsEndpoint* other = rail->find(peer)) other->close();
  }
}

}  // namespace vb::netmod::verbs
