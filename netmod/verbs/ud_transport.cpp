#include "netmod/verbs/ud_transport.hpp"

#include "base/log.hpp"
#include "base/random.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {
namespace {

Counter datagrams{Category::verbs, "verbs_datagrams", "Messages sent over UD, each counted once."};
Counter datagram_repeats{Category::verbs, "verbs_datagram_repeats",
                         "Messages sent over UD again, for lack of an acknowledgement."};

constexpr std::uint32_t widest_window = 8;
// Once the job is finalizing, a peer that is silent for this long may have exited. Nothing waits for it
// any more, but its datagrams are still repeated.
constexpr std::chrono::seconds departure{8};

}  // namespace

UdTransport::UdTransport(VerbsContext& context, Sizes sizes, std::uint64_t tag)
    : context_(context),
      sizes_(sizes),
      window_(std::min(widest_window, sizes.sends / 2)),
      arena_(context.device.pd.get(), sizes.sends * (std::size_t{128} << sizes.mtu), 0),
      random_(random_number()) {
  rails_[0].emplace(context, sizes.of_queue_pair(), tag, arena_.mr().lkey);
  if (VerbsContext* second = context.rail(1); second != nullptr && Connector::recovers()) {
    arena_on_second_rail_ =
        own(ibv_reg_mr(second->device.pd.get(), arena_.data(), arena_.mr().length, 0), "ibv_reg_mr");
    rails_[1].emplace(*second, sizes.of_queue_pair(true), tag, arena_on_second_rail_->lkey);
  }
  for (std::size_t i = 0; i < sizes.sends; ++i) free_.push_back({arena_.data() + (i * 128 << sizes.mtu)});
  in_flight_.reserve(sizes.sends);
  owed_.reserve(sizes.receives);
}

std::size_t UdTransport::longest_payload(const VerbsEndpoint& to) const {
  static_assert(sizeof(DatagramHeader) + sizeof(Header) <= 128);
  return (128U << std::min<unsigned>(sizes_.mtu, to.ud_.mtu)) - sizeof(DatagramHeader) - sizeof(Header);
}

std::byte* UdTransport::reserve(const VerbsEndpoint& to) {
  if (to.unacknowledged_ == window_ || free_.empty()) return nullptr;
  const Buffer& next = free_.front();
  for (std::size_t rail = 0; rail < rails_.size(); ++rail) {
    if (next.last_posts[rail] != 0 && !rails_[rail]->qp.has_left(next.last_posts[rail])) return nullptr;
  }
  return next.data + sizeof(Header);
}

void UdTransport::commit(VerbsEndpoint& to, DatagramKind kind, MessageType type, Header header,
                         std::size_t size) {
  RetryTimer timer;
  if (to.unacknowledged_++ == 0) {
    timer.start(Clock::now(), random_);
    context_.poll_at(timer.deadline());
  } else {
    timer = std::ranges::find(in_flight_, &to, &Datagram::to)->timer;
  }
  std::memcpy(free_.front().data, &header, sizeof header);
  // The sender must wait once the window is full, so then the peer should answer even if it is computing.
  in_flight_.push_back({&to,
                        {free_.front().data},
                        to.next_sequence_++,
                        static_cast<std::uint32_t>(sizeof header + size),
                        kind,
                        type,
                        kind == DatagramKind::ping ? usable_paths(to) : paths_in_use(to),
                        kind != DatagramKind::message || to.unacknowledged_ == window_,
                        timer});
  free_.pop_front();
  ++sent_;
  if (kind == DatagramKind::message) datagrams.add_on(context_.channel);
  post_due();
}

void UdTransport::ping(VerbsEndpoint& to) {
  if (to.unacknowledged_ != 0 || reserve(to) == nullptr) return;
  to.pinged_ = true;
  commit(to, DatagramKind::ping, 0, {}, 0);
}

void UdTransport::post_due() {
  for (Datagram& datagram : in_flight_) {
    if (datagram.due != 0) datagram.due = post(*datagram.to, datagram.due, &datagram);
  }
}

void UdTransport::owe_ack(VerbsEndpoint& to, unsigned path) {
  if (to.owed_acks_ == 0) owed_.push_back(&to);
  to.owed_acks_ |= 1U << path;
}

void UdTransport::send_acks() {
  std::erase_if(owed_, [this](VerbsEndpoint* to) {
    return (to->owed_acks_ = post(*to, to->owed_acks_, nullptr)) == 0;
  });
}

void UdTransport::receive(const ibv_wc& completion, bool second_rail) {
  Rail& rail = *rails_[second_rail ? 1 : 0];
  rail.context.has_datagrams_ = true;
  handle(rail.qp.received(completion), second_rail);
  rail.qp.repost(completion);
}

void UdTransport::handle(Bytes bytes, bool second_rail) {
  if (bytes.size() < sizeof(DatagramHeader)) return;
  const auto header = load<DatagramHeader>(bytes.data());
  Connector& connector = context_.connector_;
  const std::optional<Peer> sender = connector.sender_of(header.secret, header.from, header.sender);
  if (!sender || header.type >= message_types) return;
  VerbsEndpoint* known = context_.find(*sender);
  const bool is_news = known == nullptr || known->second_qpn_ != header.second_rail.ud.qpn;
  VerbsEndpoint& from =
      is_news ? connector.add(context_, *sender, header.sender, header.second_rail) : *known;
  if (!from.usable()) return;
  from.departed_ = false;
  const unsigned path = (second_rail ? 2 : 0) + (header.from_second_rail ? 1 : 0);
  note_arrival(from, path, header, acknowledge(from, header.ack));
  const Bytes message = bytes.subspan(sizeof header);
  if (message.size() < sizeof(Header)) return;
  // A repeated datagram is acknowledged too, since the first acknowledgement may have been lost.
  owe_ack(from, path);
  // The tunnel goes on while its sender computes, and an acknowledgement is what lets it.
  if (header.kind != DatagramKind::message) from.wants_prompt_ack_ = true;
  if (header.sequence != from.expected_sequence_ ||
      (follows_connection(header.kind) && from.connection_->may_hold_last_messages()))
    return;
  ++from.expected_sequence_;
  const auto first = load<Header>(message.data());
  const Bytes payload = message.subspan(sizeof first);
  Receiver& receiver = context_.receiver;
  header.kind == DatagramKind::message ? receiver.handlers[header.type](receiver, from.peer, first, payload)
                                       : context_.tunnel_.receive(from, header, first, payload);
}

// Returns whether that was news.
bool UdTransport::acknowledge(VerbsEndpoint& by, std::uint32_t ack) {
  const std::uint32_t count = ack - (by.next_sequence_ - by.unacknowledged_);
  if (count == 0 || count > by.unacknowledged_) return false;
  retire(by, count, true);
  if (by.unacknowledged_ == 0) {
    by.connection_->resume_after_datagrams();
    return true;
  }
  RetryTimer timer;
  timer.start(Clock::now(), random_);
  context_.poll_at(timer.deadline());
  for (Datagram& datagram : in_flight_) {
    if (datagram.to == &by) datagram.timer = timer;
  }
  return true;
}

void UdTransport::retire(VerbsEndpoint& endpoint, std::uint32_t count, bool acknowledged) {
  endpoint.unacknowledged_ -= count;
  endpoint.pinged_ = false;
  std::erase_if(in_flight_, [&](const Datagram& datagram) {
    if (datagram.to != &endpoint || count == 0) return false;
    --count;
    free_.push_back(acknowledged ? Buffer{datagram.buffer.data} : datagram.buffer);
    return true;
  });
}

void UdTransport::forget(VerbsEndpoint& endpoint) {
  retire(endpoint, endpoint.unacknowledged_, false);
  endpoint.owed_acks_ = 0;
}

// A peer that still needs a receipt or a reply has not entered the closing fence.
bool UdTransport::drained() const {
  return std::ranges::all_of(
      in_flight_, [](const Datagram& each) { return each.to->departed_ || !follows_connection(each.kind); });
}

// The timeout is long, since a peer may be stopped or flooded. A wrong MTU should be named much sooner.
void UdTransport::warn_of_mtu(const Datagram& silent) {
  const std::string advice = mtu_advice(silent.size);
  if (advice.empty() || context_.has_warned()) return;
  PortWatch& port = context_.connector_.port();
  port.warn(fmt::format("a message of {} bytes from {} to rank {} has had no answer for {} s{}",
                        silent.size - sizeof(Header), port.port_and_host(), silent.to->peer,
                        departure.count(), advice));
}

// A ping for a handshake does not, since that has a timeout of its own.
bool UdTransport::matters(const Datagram& datagram) const {
  return datagram.to->has_unacknowledged() || context_.tunnel_.awaits(*datagram.to);
}

void UdTransport::repeat(const Datagram& oldest, Clock::time_point now) {
  VerbsEndpoint& to = *oldest.to;
  Connector& connector = context_.connector_;
  const Clock::duration silence = oldest.timer.silence();
  if (silence >= departure && connector.closing && !to.departed_) {
    to.departed_ = true;
    context_.announce_deferred();
  }
  if (silence >= departure && !connector.closing) warn_of_mtu(oldest);
  // A full receive queue drops even a solicited datagram, and then nothing else would wake the peer.
  if (silence > RetryTimer::shortest && matters(oldest)) connector.nudge(context_, to);
  const Paths paths = silence >= Connector::doubt_after ? usable_paths(to) : paths_in_use(to);
  RetryTimer timer = oldest.timer;
  timer.start(now, random_);
  for (Datagram& each : in_flight_) {
    if (each.to != &to) continue;
    if (each.due == 0 && each.kind == DatagramKind::message) datagram_repeats.add_on(context_.channel);
    each.timer = timer;
    each.due = paths;
    each.solicited = true;
  }
  for (std::optional<Rail>& rail : rails_) {
    if (rail) rail->qp.reap();
  }
}

void UdTransport::run_timers(Clock::time_point now) {
  // Once the job is finalizing, silence is a failure only if it stops an operation.
  const auto is_silent = [&](const Datagram& each) {
    return each.timer.deadline() <= now && each.timer.silence() >= Connector::timeout() && matters(each) &&
           (!context_.connector_.closing || each.to->unacknowledged_ == window_ ||
            context_.tunnel_.awaits(*each.to));
  };
  for (;;) {
    const auto silent = std::ranges::find_if(in_flight_, is_silent);
    if (silent == in_flight_.end()) break;
    VerbsEndpoint& to = *silent->to;
    to.fail(context_.connector_.why_silent(to.peer, to.rails_->first.error) + mtu_advice(silent->size));
  }
  for (const Datagram& oldest : in_flight_) {
    if (oldest.timer.deadline() <= now) repeat(oldest, now);
    context_.poll_at(oldest.timer.deadline());
  }
  post_due();
}

}  // namespace vb::netmod::verbs
