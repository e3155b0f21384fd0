// The paths of a datagram. With two rails at each end there are up to four, and path 0 joins the first rails.
//
// A datagram that has long had no answer is sent on all of them, and a receiver answers on each that it came
// by. The path of the first answer is then used, but always together with path 0, so that an answer there
// shows when that has returned. In between the endpoint is *diverted*.
#include "netmod/verbs/connector.hpp"
#include "netmod/verbs/ud_transport.hpp"

namespace vb::netmod::verbs {

UdTransport::Rail::Rail(VerbsContext& context, UdQueuePair::Sizes sizes, std::uint64_t tag,
                        std::uint32_t lkey)
    : context(context), qp(context.device, context.cq_.get(), sizes, tag), lkey(lkey) {}

UdAddress UdTransport::address(bool second_rail) const {
  const std::optional<Rail>& rail = rails_[second_rail ? 1 : 0];
  return rail ? UdAddress{rail->qp.qpn(), sizes_.mtu} : UdAddress{};
}

SecondRail UdTransport::second_rail() const {
  return rails_[1] ? SecondRail{rails_[1]->context.device.location, address(true)} : SecondRail{};
}

// A first and a second rail are joined only if they are on one network. On separate InfiniBand fabrics the
// LID would be a stranger's.
UdTransport::Paths UdTransport::usable_paths(const VerbsEndpoint& to) const {
  const bool theirs = to.second_qpn_ != 0;
  unsigned paths = 0;
  if (!context_.connector_.port().down())
    paths |= theirs && to.rails_->second.shares_network != 0 ? 0b11 : 0b01;
  if (rails_[1] && !rails_[1]->context.connector_.port().down())
    paths |= (rails_[1]->context.device.location.shares_network != 0 ? 0b0100 : 0) | (theirs ? 0b1000 : 0);
  return paths;
}

UdTransport::Paths UdTransport::paths_in_use(const VerbsEndpoint& to) const {
  if (!to.is_diverted()) return 1;
  const Paths usable = usable_paths(to);
  return (usable >> to.path_ & 1) != 0 ? usable & (1 << to.path_ | 1) : usable;
}

UdTransport::Paths UdTransport::post(VerbsEndpoint& to, Paths paths, Datagram* datagram) {
  for (unsigned path = 0; paths >> path != 0; ++path) {
    if ((paths >> path & 1) != 0 && post_on(path, to, datagram)) paths &= ~(1 << path);
  }
  return paths;
}

bool UdTransport::post_on(unsigned path, VerbsEndpoint& to, Datagram* datagram) {
  Rail& rail = *rails_[path / 2];
  const bool to_second = path % 2 != 0;
  if (rail.context.connector_.port().down()) return true;
  AddressHandles& handles = rail.context.connector_.handles();
  RemotePort& first = to.rails_->first;
  // The context is polled when the look-up of an address has succeeded.
  ibv_ah* handle =
      handles.handle(path == 0 ? first : handles.port_of({to_second ? to.rails_->second : first.location}));
  if (handle == nullptr) return false;
  DatagramHeader header{.secret = to.secret_,
                        .sender = context_.connector_.address(),
                        .second_rail = second_rail(),
                        .from = context_.connector_.name_for(to.peer),
                        .ack = to.expected_sequence_,
                        .from_second_rail = path / 2 != 0,
                        .answers = (to.owed_acks_ >> path & 1) != 0,
                        .port_down = context_.connector_.port().down(),
                        .has_warned = context_.has_warned()};
  header.sender.ud = address();
  ibv_sge body{};
  if (datagram != nullptr) {
    header.sequence = datagram->sequence;
    header.kind = datagram->kind;
    header.type = datagram->type;
    body = {address_of(datagram->buffer.data), datagram->size, rail.lkey};
  }
  // A second rail is not polled until something there has asked for it.
  const bool solicited = path != 0 || (datagram != nullptr ? datagram->solicited : to.wants_prompt_ack_);
  if (rail.qp.send(handle, to_second ? to.second_qpn_ : to.ud_.qpn, bytes_of(header), body,
                   solicited ? unsigned{IBV_SEND_SOLICITED} : 0) != 0) {
    context_.poll_at(Clock::now() + std::chrono::milliseconds(1));
    return false;
  }
  if (datagram != nullptr) datagram->buffer.last_posts[path / 2] = rail.qp.posted();
  rail.context.has_datagrams_ = true;
  to.owed_acks_ &= ~(1U << path);
  if (solicited && to.owed_acks_ == 0) to.wants_prompt_ack_ = false;
  return true;
}

// A peer that was only slow answers on all paths, and so an endpoint may be diverted for a moment. That does
// no harm, but a warning must wait for many datagrams that came by other paths alone. The lower rank warns.
void UdTransport::note_arrival(VerbsEndpoint& from, unsigned path, const DatagramHeader& header,
                               bool acknowledged) {
  std::atomic<unsigned>& detours = from.rails_->detours;
  if (path == 0) {
    if (header.answers) from.path_ = 0;
    if (detours.load(std::memory_order_relaxed) != 0) detours = 0;
    return;
  }
  if (acknowledged || header.port_down) from.path_ = path;
  if (header.has_warned || context_.has_warned() ||
      ++detours != (context_.connector_.is_lower(from) ? 512 : 128))
    return;
  PortWatch& port = context_.connector_.port();
  port.warn(fmt::format(
      "{} does not reach rank {}, so a second rail is used, which is slower; check the links between them",
      port.port_and_host(), from.peer));
}

}  // namespace vb::netmod::verbs
