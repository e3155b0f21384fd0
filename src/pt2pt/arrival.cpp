// Incoming messages: each goes to its receive, or waits for one.
#include "base/block_cache.hpp"
#include "base/memory_reserve.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {
namespace {

using runtime::Message;
using runtime::Peer;

Counter unexpected_messages{Category::pt2pt, "unexpected_messages",
                            "Messages that arrived before their receive was posted."};
MessageEvent on_unexpected{Category::pt2pt, "message_unexpected",
                           "A message has arrived before its receive was posted."};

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
  VirtualConnection& vc = channel.vc(from);
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_stream(vc, envelope, size, {});
  vc.arriving[priority_of(envelope)] =
      static_cast<Sink*>(&Arrival::add(channel, from, envelope, Arrival::Protocol::stream, size));
  on_unexpected.raise(envelope, size);
}

void on_piece(Channel& channel, Peer from, Piece piece, Bytes data) {
  void* sink = piece.receiver >= runtime::priorities
                   ? reinterpret_cast<void*>(piece.receiver)
                   : channel.vc(from).arriving[static_cast<Priority>(piece.receiver)];
  static_cast<Sink*>(sink)->absorb(piece.offset, data);
}

std::pair<Peer, Token> key_of(const Arrival& offer) {
  return {offer.from, load<Offer>(offer.stored().data()).sender};
}

void on_offer(Channel& channel, Peer from, Envelope envelope, Bytes offer) {
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_offer(channel.vc(from), envelope, offer);
  Arrival& arrival = Arrival::add(channel, from, envelope, Arrival::Protocol::offer, offer.size());
  arrival.absorb(0, offer);
  if (auto& offers = Engine::of(channel).offers) offers->emplace(key_of(arrival), &arrival);
  on_unexpected.raise(envelope, load<Offer>(offer.data()).size);
}

// If the offer is no longer waiting, a receive has it and will answer.
void on_cancel(Channel& channel, Peer from, Cancel cancel, Bytes /*none*/) {
  Engine& engine = Engine::of(channel);
  if (!engine.offers) {
    engine.offers.emplace();
    for (WaitingMessage* waiting : engine.matcher.messages()) {
      auto* arrival = static_cast<Arrival*>(waiting);
      if (arrival->protocol == Arrival::Protocol::offer) engine.offers->emplace(key_of(*arrival), arrival);
    }
  }
  const auto found = engine.offers->find({from, cancel.sender});
  if (found == engine.offers->end() || found->second->probed) return;
  engine.matcher.remove(*found->second);
  found->second->destroy(channel);
  channel.vc(from).send(Message::finish, Finish{cancel.sender, 1});
}

// A message cannot be left in the netmod's queue, and its sender may have reused its buffer. So when memory
// runs out, the reserve takes what is in flight until the senders have seen their throttle.
void* allocate_arrival(Engine& engine, std::size_t size) {
  try {
    return allocate_block(size);
  } catch (const std::bad_alloc&) {
    release_memory_reserve();
    engine.flow.memory_ran_short();
    return allocate_block(size);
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
  Engine& engine = Engine::of(channel);
  const std::size_t size = sizeof(Arrival) + room;
  Arrival& arrival = *new (allocate_arrival(engine, size)) Arrival;
  arrival.from = from;
  arrival.protocol = protocol;
  arrival.probed = false;
  arrival.room = room;
  arrival.filled = 0;
  engine.matcher.add(arrival, envelope);
  unexpected_messages.add_on(channel.index);
  engine.waiting_messages.add(1);
  engine.note_allocated(size);
  engine.flow.add(channel, from, priority_of(envelope), size);
  return arrival;
}

void Arrival::absorb(std::size_t offset, Bytes piece) {
  copy_bytes(reinterpret_cast<std::byte*>(this + 1) + offset, piece.data(), piece.size());
  filled += piece.size();
}

void Arrival::destroy(Channel& channel) {
  Engine& engine = Engine::of(channel);
  const std::size_t size = sizeof(Arrival) + room;
  const Priority priority = priority_of(envelope());
  engine.waiting_messages.subtract(1);
  if (engine.offers) [[unlikely]] {
    if (protocol == Protocol::offer) engine.offers->erase(key_of(*this));
    if (engine.waiting_messages.get() == 0) engine.offers.reset();
  }
  free_block(this, size);
  engine.note_freed(size);
  engine.flow.subtract(priority, size);
}

}  // namespace vb::pt2pt
