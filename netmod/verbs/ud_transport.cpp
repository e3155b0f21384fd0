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

UdTransport::UdTransport(VerbsContext& context, ibv_cq* cq, Sizes sizes, std::uint64_t tag)
    : context_(context),
      sizes_(sizes),
      window_(std::min(widest_window, sizes.sends / 2)),
      arena_(context.device.pd.get(), sizes.sends * (std::size_t{128} << sizes.mtu), 0),
      qp_(context.device, cq, sizes.of_queue_pair(), tag),
      random_(random_number()) {
  for (std::size_t i = 0; i < sizes.sends; ++i) free_.push_back({arena_.data() + (i * 128 << sizes.mtu), 0});
  in_flight_.reserve(sizes.sends);
  owed_.reserve(sizes.receives);
}

bool UdTransport::can_carry(const VerbsEndpoint& to, std::size_t size) const {
  const unsigned mtu = std::min<unsigned>(sizes_.mtu, to.ud_.mtu);
  return mtu != 0 && sizeof(DatagramHeader) + sizeof(Header) + size <= 128U << mtu;
}

std::byte* UdTransport::reserve(const VerbsEndpoint& to) {
  if (to.unacknowledged_ == window_ || free_.empty() || !qp_.has_left(free_.front().last_post))
    return nullptr;
  return free_.front().data + sizeof(Header);
}

void UdTransport::commit(VerbsEndpoint& to, MessageType type, Header header, std::size_t size) {
  RetryTimer timer;
  if (to.unacknowledged_++ == 0) {
    timer.start(Clock::now(), random_);
    context_.poll_at(timer.deadline());
  } else {
    timer = std::ranges::find(in_flight_, &to, &Datagram::to)->timer;
  }
  std::memcpy(free_.front().data, &header, sizeof header);
  // The sender must wait once the window is full, so then the peer should answer even if it is computing.
  in_flight_.push_back({&to, free_.front(), to.next_sequence_++,
                        static_cast<std::uint32_t>(sizeof header + size), type, true,
                        to.unacknowledged_ == window_, timer});
  free_.pop_front();
  ++sent_;
  datagrams.add_on(context_.channel);
  post_due();
}

bool UdTransport::post(VerbsEndpoint& to, Datagram* datagram) {
  // The context is polled when the look-up of an address has succeeded.
  ibv_ah* path = context_.connector_.handles().handle(*to.port_);
  if (path == nullptr) return false;
  const Address& own = context_.connector_.address();
  DatagramHeader header{to.secret_, own.location,          own.secret,     own.qpn, address(), context_.self_,
                        0,          to.expected_sequence_, to.closes_sent_};
  ibv_sge body{};
  if (datagram != nullptr) {
    header.sequence = datagram->sequence;
    header.type = datagram->type;
    body = {address_of(datagram->buffer.data), datagram->size, arena_.mr().lkey};
  }
  const unsigned flags = datagram != nullptr && datagram->solicited ? unsigned{IBV_SEND_SOLICITED} : 0;
  if (qp_.send(path, to.ud_.qpn, bytes_of(header), body, flags) != 0) {
    context_.poll_at(Clock::now() + std::chrono::milliseconds(1));
    return false;
  }
  if (datagram != nullptr) datagram->buffer.last_post = qp_.posted();
  to.owes_ack_ = false;
  return true;
}

void UdTransport::post_due() {
  for (Datagram& datagram : in_flight_) datagram.due = datagram.due && !post(*datagram.to, &datagram);
}

void UdTransport::send_acks() {
  std::erase_if(owed_, [this](VerbsEndpoint* to) { return !to->owes_ack_ || post(*to, nullptr); });
}

void UdTransport::receive(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    return context_.report_device_failure(
        fmt::format("a datagram's receive has ended with {}", ibv_wc_status_str(completion.status)));
  }
  handle(qp_.received(completion));
  qp_.repost(completion);
}

void UdTransport::handle(Bytes bytes) {
  if (bytes.size() < sizeof(DatagramHeader)) return;
  const auto header = load<DatagramHeader>(bytes.data());
  const Address sender{header.location, header.own_secret, header.qpn, header.ud};
  if (!context_.connector_.is_acceptable(header.secret, header.from, sender) || header.type >= message_types)
    return;
  VerbsEndpoint* known = context_.find(header.from);
  VerbsEndpoint& from = known != nullptr ? *known : context_.connector_.add(context_, header.from, sender);
  if (!from.usable()) return;
  from.departed_ = false;
  acknowledge(from, header.ack);
  const Bytes message = bytes.subspan(sizeof header);
  if (message.size() < sizeof(Header)) return;
  // A repeated datagram is acknowledged too, since the first acknowledgement may have been lost.
  if (!from.owes_ack_) owed_.push_back(&from);
  from.owes_ack_ = true;
  if (header.sequence != from.expected_sequence_ ||
      static_cast<std::int8_t>(header.closes - from.closes_received_) > 0)
    return;
  ++from.expected_sequence_;
  Receiver& receiver = context_.receiver;
  receiver.handlers[header.type](receiver, header.from, load<Header>(message.data()),
                                 message.subspan(sizeof(Header)));
}

void UdTransport::acknowledge(VerbsEndpoint& by, std::uint32_t ack) {
  const std::uint32_t count = ack - (by.next_sequence_ - by.unacknowledged_);
  if (count == 0 || count > by.unacknowledged_) return;
  retire(by, count);
  if (by.unacknowledged_ == 0) return by.connection_->resume_after_datagrams();
  RetryTimer timer;
  timer.start(Clock::now(), random_);
  context_.poll_at(timer.deadline());
  for (Datagram& datagram : in_flight_) {
    if (datagram.to == &by) datagram.timer = timer;
  }
}

void UdTransport::retire(VerbsEndpoint& endpoint, std::uint32_t count) {
  endpoint.unacknowledged_ -= count;
  std::erase_if(in_flight_, [&](const Datagram& datagram) {
    if (datagram.to != &endpoint || count == 0) return false;
    --count;
    free_.push_back(datagram.buffer);
    return true;
  });
}

void UdTransport::forget(VerbsEndpoint& endpoint) {
  retire(endpoint, endpoint.unacknowledged_);
  endpoint.owes_ack_ = false;
}

bool UdTransport::drained() const {
  return std::ranges::all_of(in_flight_, [](const Datagram& each) { return each.to->departed_; });
}

// The timeout is long, since a peer may be stopped or flooded. A wrong MTU should be named much sooner.
void UdTransport::warn_of_mtu(const Datagram& silent) {
  const std::string advice = mtu_advice(silent.size);
  if (advice.empty() || std::exchange(warned_, true)) return;
  warn("a message of {} bytes to rank {} over {} has had no answer for {} s{}", silent.size - sizeof(Header),
       silent.to->peer, context_.device.name, departure.count(), advice);
}

void UdTransport::run_timers(Clock::time_point now) {
  const auto is_silent = [&](const Datagram& each) {
    return each.timer.deadline() <= now && each.timer.silence() >= Connector::timeout() &&
           (!context_.connector_.closing || each.to->unacknowledged_ == window_);
  };
  // Once the job is finalizing, silence is a failure only if it has filled the window and so stops a sender.
  for (;;) {
    const auto silent = std::ranges::find_if(in_flight_, is_silent);
    if (silent == in_flight_.end()) break;
    VerbsEndpoint& to = *silent->to;
    to.fail(context_.connector_.why_silent(to.peer, to.port_->error) + mtu_advice(silent->size));
  }
  for (const Datagram& oldest : in_flight_) {
    if (oldest.timer.deadline() <= now) {
      if (context_.connector_.closing && oldest.timer.silence() >= departure) oldest.to->departed_ = true;
      if (!context_.connector_.closing && oldest.timer.silence() >= departure) warn_of_mtu(oldest);
      // A full receive queue drops even a solicited datagram, and then nothing else would wake the peer.
      if (oldest.timer.silence() > RetryTimer::shortest) context_.connector_.nudge(context_, *oldest.to);
      RetryTimer timer = oldest.timer;
      timer.start(now, random_);
      for (Datagram& each : in_flight_) {
        if (each.to != oldest.to) continue;
        if (!each.due) datagram_repeats.add_on(context_.channel);
        each.timer = timer;
        each.due = each.solicited = true;
      }
    }
    context_.poll_at(oldest.timer.deadline());
  }
  post_due();
  send_acks();
}

}  // namespace vb::netmod::verbs
