// Incoming messages: each goes to its receive, or waits for one.
#include "base/block_cache.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {
namespace {

using runtime::Message;
using runtime::Peer;

IntegerSetting unexpected_limit{
    "unexpected_limit",
    256 << 20,
    {1024, std::int64_t{1} << 40},
    "Memory, per channel, for messages that arrive before their receive. Beyond it, "
    "senders wait for their receives until half of it is free.",
    Change::any_time};
Counter unexpected_messages{"unexpected_messages", "Messages that arrived before their receive was posted."};
Counter throttles{"throttled_senders", "Times that a sender was made to wait for its receives."};
MessageProbe on_unexpected{"message_unexpected", "A message has arrived before its receive was posted."};

[[gnu::always_inline]] inline Transfer* take_receive(Channel& channel, Envelope envelope) {
  return static_cast<Transfer*>(Engine::of(channel).matcher.take_receive(envelope));
}

[[gnu::noinline]] void on_any_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  if (Transfer* receive = take_receive(channel, envelope)) return receive->accept_eager(envelope, data);
  Arrival::add(channel, from, envelope, Arrival::Protocol::eager, data.size()).absorb(0, data);
  on_unexpected.raise(envelope, data.size());
}

[[gnu::always_inline]] inline void on_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  auto* engine = static_cast<Engine*>(channel.matching.get());
  PostedReceive* oldest = engine != nullptr ? engine->matcher.take_oldest(envelope) : nullptr;
  if (oldest == nullptr) return on_any_eager(channel, from, envelope, data);
  static_cast<Transfer*>(oldest)->accept_eager(envelope, data);
}

void on_stream_start(Channel& channel, Peer from, Envelope envelope, Bytes payload) {
  const auto size = load<std::uint64_t>(payload.data());
  Link& link = channel.link(from);
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_stream(link, envelope, size, {});
  link.arriving = static_cast<Sink*>(&Arrival::add(channel, from, envelope, Arrival::Protocol::stream, size));
  on_unexpected.raise(envelope, size);
}

void on_piece(Channel& channel, Peer from, Piece piece, Bytes data) {
  void* sink = piece.receiver != 0 ? reinterpret_cast<void*>(piece.receiver) : channel.link(from).arriving;
  static_cast<Sink*>(sink)->absorb(piece.offset, data);
}

void on_offer(Channel& channel, Peer from, Envelope envelope, Bytes offer) {
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_offer(channel.link(from), envelope, offer);
  Arrival::add(channel, from, envelope, Arrival::Protocol::offer, offer.size()).absorb(0, offer);
  on_unexpected.raise(envelope, load<Offer>(offer.data()).size);
}

// If the offer is no longer waiting, a receive has it and will answer.
void on_cancel(Channel& channel, Peer from, Envelope envelope, Bytes payload) {
  const auto sender = load<Token>(payload.data());
  Matcher& matcher = Engine::of(channel).matcher;
  for (auto* waiting = matcher.find_message(envelope); waiting != nullptr;
       waiting = Matcher::next_alike(*waiting)) {
    auto& arrival = static_cast<Arrival&>(*waiting);
    if (arrival.protocol != Arrival::Protocol::offer || load<Offer>(arrival.stored().data()).sender != sender)
      continue;
    matcher.remove(arrival);
    arrival.destroy(channel);
    return channel.link(from).send(Message::finish, Finish{sender, 1});
  }
}

const runtime::OnMessage<on_eager> eager_handler(Message::eager);
const runtime::OnMessage<on_stream_start> stream_handler(Message::stream_start);
const runtime::OnMessage<on_piece> piece_handler(Message::piece);
const runtime::OnMessage<on_offer> offer_handler(Message::offer);
const runtime::OnMessage<on_cancel> cancel_handler(Message::cancel);

}  // namespace

[[gnu::noinline]] Arrival& Arrival::add(Channel& channel, Peer from, Envelope envelope, Protocol protocol,
                                        std::size_t room) {
  Arrival& arrival = *new (allocate_block(sizeof(Arrival) + room)) Arrival;
  arrival.from = from;
  arrival.protocol = protocol;
  arrival.room = room;
  arrival.filled = 0;
  Engine& engine = Engine::of(channel);
  engine.matcher.add(arrival, envelope);
  unexpected_messages.add_on(channel.index);
  engine.waiting_messages.add(1);

  // The netmod's queues must keep draining, or one flood would block every other message. So the memory is
  // bounded here, by having the sender keep its data.
  engine.waiting_bytes.add(sizeof(Arrival) + room);
  if (engine.waiting_bytes.get() > unexpected_limit.size()) [[unlikely]] {
    if (Link& link = channel.link(from); !std::exchange(link.throttling, true)) {
      link.send(Message::throttle, Throttle{1});
      engine.throttled.push_back(&link);
      throttles.add_on(channel.index);
    }
  }
  return arrival;
}

void Arrival::absorb(std::size_t offset, Bytes piece) {
  copy_bytes(reinterpret_cast<std::byte*>(this + 1) + offset, piece.data(), piece.size());
  filled += piece.size();
}

void Arrival::destroy(Channel& channel) {
  Engine& engine = Engine::of(channel);
  engine.waiting_messages.subtract(1);
  engine.waiting_bytes.subtract(sizeof(Arrival) + room);
  free_block(this, sizeof(Arrival) + room);
  if (engine.throttled.empty() || engine.waiting_bytes.get() > unexpected_limit.size() / 2) return;
  for (Link* link : std::exchange(engine.throttled, {})) {
    link->throttling = false;
    link->send(Message::throttle, Throttle{0});
  }
}

}  // namespace vb::pt2pt
