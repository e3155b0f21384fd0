// An endpoint's choice between datagrams and a connection, and its end.
#include "netmod/verbs/endpoint.hpp"

#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

// A peer is busy, and worth a connection, if it gets this many of the channel's last so many datagrams.
constexpr std::uint8_t busy_datagrams = 16;
constexpr std::uint16_t among_last = 1024;

}  // namespace

VerbsEndpoint::VerbsEndpoint(VerbsContext& context, Peer peer, RemotePort* port, const Address& address)
    : Endpoint(peer, context.device.capabilities),
      connection_(&context.placeholder()),
      port_(port),
      secret_(address.secret),
      cm_number_(address.ip != 0 ? address.port : address.qpn),
      ud_(address.ud) {}

Address VerbsEndpoint::address() const {
  return port_->ip != 0 ? Address{port_->location, secret_, 0, ud_, port_->ip, cm_number_}
                        : Address{port_->location, secret_, cm_number_, ud_};
}

VerbsContext& VerbsEndpoint::context() const { return connection_->context(); }
bool VerbsEndpoint::has_connection() const { return connection_ != &context().placeholder(); }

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
  if (owner.ud_ && peer != owner.self_ && owner.ud_->can_carry(*this, size)) return owner.ud_->reserve(*this);
  (void)refuse();
  return nullptr;
}

void VerbsEndpoint::commit_datagram(MessageType type, Header header, std::size_t size) {
  VerbsContext& owner = context();
  owner.ud_->commit(*this, type, header, size);
  const auto count = static_cast<std::uint16_t>(owner.ud_->sent());
  if (static_cast<std::uint16_t>(count - recent_since_) > among_last) {
    recent_since_ = count;
    recent_ = 0;
  }
  // If no connection comes of it, the count wraps round, and so asks again after 256 more.
  if (++recent_ == busy_datagrams) owner.connector_.request(owner, *this, Demand::optional);
}

void VerbsEndpoint::note_missed_read() {
  if (!usable() || has_connection()) return;
  if (recent_++ == 0) context().connector_.request(context(), *this, Demand::optional);
  context().open_ready_connections();
}

void VerbsEndpoint::fail(std::string reason) {
  VerbsContext& owner = context().first_rail_ != nullptr ? *context().first_rail_ : context();
  // The first rail may have no endpoint for the peer, because the peer may have called this rail alone.
  if (VerbsEndpoint* first = owner.find(peer)) owner.report_failure(*first, std::move(reason));
  close();
}

void VerbsEndpoint::release() {
  if (abandoned_.exchange(true)) return;
  VerbsContext& owner = context();
  if (owner.ud_) owner.ud_->forget(*this);
  owner.connector_.abandon(*this);
  if (owner.second_rail_ == nullptr) return;
  if (VerbsEndpoint* second = owner.second_rail_->find(peer)) second->close();
}

}  // namespace vb::netmod::verbs
