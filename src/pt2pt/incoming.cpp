// Incoming messages: each goes to its receive, or waits for one.
#include "base/block_cache.hpp"
#include "base/memory_reserve.hpp"
#include "pt2pt/transfer.hpp"

namespace vb::pt2pt {
namespace {

using protocol::Cancel;
using protocol::priority_of;
using protocol::Token;
using runtime::Message;
using runtime::Peer;

Counter unexpected_messages{Category::pt2pt, "unexpected_messages",
                            "Messages that arrived before their receive was posted."};
MessageEvent on_unexpected{Category::pt2pt, "message_unexpected",
                           "A message has arrived before its receive was posted."};

MessageEvent on_taken{Category::pt2pt, "message_unexpected_matched",
                      "A receive has taken a message that was waiting for it."};
MessageEvent on_rendezvous{Category::pt2pt, "message_rendezvous_matched",
                           "A receive has met a message whose sender waits for it."};

[[gnu::always_inline]] inline TransferRequest* take_receive(Channel& channel, Envelope envelope) {
  return static_cast<TransferRequest*>(ChannelState::of(channel).matcher.take_receive(envelope));
}

[[gnu::noinline]] void on_any_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  if (TransferRequest* receive = take_receive(channel, envelope))
    return receive->accept_eager(envelope, data);
  UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::eager, data.size())
      .store_fragment(0, data);
  on_unexpected.raise(envelope, data.size());
}

[[gnu::always_inline]] inline void on_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  auto* state = static_cast<ChannelState*>(channel.client.get());
  PostedReceive* oldest = state != nullptr ? state->matcher.take_oldest(envelope) : nullptr;
  if (oldest == nullptr) return on_any_eager(channel, from, envelope, data);
  static_cast<TransferRequest*>(oldest)->accept_eager(envelope, data);
}

// Takes the place of `on_eager` in a program that has AddressSanitizer, so that no other program pays for the
// check. An unexpected message counts as a stream, since `take_from` checks those.
void on_eager_checked(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  if (TransferRequest* receive = take_receive(channel, envelope)) {
    receive->check_store(0, data.size());
    return receive->accept_eager(envelope, data);
  }
  UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::stream, data.size())
      .store_fragment(0, data);
  on_unexpected.raise(envelope, data.size());
}

void on_stream_start(Channel& channel, Peer from, Envelope envelope, Bytes payload) {
  const auto size = load<std::uint64_t>(payload.data());
  VirtualConnection& vc = channel.vc(from);
  if (TransferRequest* receive = take_receive(channel, envelope))
    return receive->accept_stream(vc, envelope, size, {});
  protocol::direct_stream(
      vc, envelope,
      UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::stream, size));
  on_unexpected.raise(envelope, size);
}

void on_no_data(Channel& channel, Peer from, Envelope envelope, Bytes /*none*/) {
  if (TransferRequest* receive = take_receive(channel, envelope)) return receive->accept_no_data(envelope);
  UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::no_data, 0);
}

std::pair<Peer, Token> key_of(const UnexpectedMessage& rts) {
  return {rts.from, protocol::sender_in_rts(rts.stored())};
}

void on_rts(Channel& channel, Peer from, Envelope envelope, Bytes rts) {
  if (TransferRequest* receive = take_receive(channel, envelope))
    return receive->accept_rts(channel.vc(from), envelope, rts);
  UnexpectedMessage& unexpected =
      UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::rendezvous, rts.size());
  unexpected.store_fragment(0, rts);
  if (auto& waiting_rts = ChannelState::of(channel).waiting_rts)
    waiting_rts->emplace(key_of(unexpected), &unexpected);
  on_unexpected.raise(envelope, protocol::size_in_rts(rts));
}

// If the RTS is no longer waiting, a receive has it and will answer.
void on_cancel(Channel& channel, Peer from, Cancel cancel, Bytes /*none*/) {
  ChannelState& state = ChannelState::of(channel);
  if (!state.waiting_rts) {
    state.waiting_rts.emplace();
    for (WaitingMessage* waiting : state.matcher.messages()) {
      auto* unexpected = static_cast<UnexpectedMessage*>(waiting);
      if (unexpected->protocol == UnexpectedMessage::Protocol::rendezvous)
        state.waiting_rts->emplace(key_of(*unexpected), unexpected);
    }
  }
  const auto found = state.waiting_rts->find({from, cancel.sender});
  if (found == state.waiting_rts->end() || found->second->probed) return;
  state.matcher.remove(*found->second);
  found->second->destroy(channel);
  protocol::confirm_cancel(channel.vc(from), cancel);
}

// A message cannot be left in the netmod's queue, and its sender may have reused its buffer. So when memory
// runs out, the memory reserve is released to hold what arrives until the senders have seen their THROTTLE.
void* allocate_unexpected(ChannelState& state, std::size_t size) {
  try {
    return allocate_block(size);
  } catch (const std::bad_alloc&) {
    release_memory_reserve();
    state.flow.memory_ran_short();
    return allocate_block(size);
  }
}

const runtime::OnMessage<on_eager> eager_handler(Message::eager);
[[maybe_unused]] const auto checked_eager_handler =
    has_address_sanitizer() ? std::optional(runtime::OnMessage<on_eager_checked>(Message::eager))
                            : std::nullopt;
const runtime::OnMessage<on_stream_start> stream_handler(Message::stream_start);
const runtime::OnMessage<on_rts> rts_handler(Message::rts);
const runtime::OnMessage<on_no_data> no_data_handler(Message::no_data);
const runtime::OnMessage<on_cancel> cancel_handler(Message::cancel);

}  // namespace

void TransferRequest::start_receive(UnexpectedMessage& unexpected, const dtype::Buffer& into) {
  hold(into);
  take_from(unexpected);
}

void TransferRequest::take_from(UnexpectedMessage& unexpected) {
  envelope = unexpected.envelope();
  Channel& home = *channel;  // The transfer may be gone before the message is.
  on_taken.raise(unexpected.envelope(), unexpected.message_size());
  if (unexpected.protocol == UnexpectedMessage::Protocol::eager) [[likely]] {
    accept_eager(unexpected.envelope(), unexpected.stored());
  } else if (unexpected.protocol == UnexpectedMessage::Protocol::rendezvous) {
    accept_rts(home.vc(unexpected.from), unexpected.envelope(), unexpected.stored());
  } else if (unexpected.protocol == UnexpectedMessage::Protocol::no_data) {
    accept_no_data(unexpected.envelope());
  } else if (unexpected.filled == unexpected.room) {
    check_store(0, unexpected.room);
    accept_eager(unexpected.envelope(), unexpected.stored());
  } else {
    accept_stream(home.vc(unexpected.from), unexpected.envelope(), unexpected.room, unexpected.stored());
  }
  unexpected.destroy(home);
}

void TransferRequest::accept_no_data(Envelope message) {
  VB_ASSERT(batch != nullptr);  // Only collectives pass data on.
  matched(message, 0);
  ended(Outcome::peer_failed);
}

void TransferRequest::accept_stream(VirtualConnection& vc, Envelope message, std::size_t size,
                                    Bytes arrived) {
  matched(message, size);
  receive_stream(vc, message, arrived);
}

void TransferRequest::accept_rts(VirtualConnection& vc, Envelope message, Bytes rts) {
  matched(message, protocol::size_in_rts(rts));
  on_rendezvous.raise(message, size_);
  receive_rendezvous(vc, rts);
}

[[gnu::noinline]] UnexpectedMessage& UnexpectedMessage::add(Channel& channel, Peer from, Envelope envelope,
                                                            Protocol protocol, std::size_t room) {
  ChannelState& state = ChannelState::of(channel);
  const std::size_t size = sizeof(UnexpectedMessage) + room;
  UnexpectedMessage& unexpected = *new (allocate_unexpected(state, size)) UnexpectedMessage;
  unexpected.from = from;
  unexpected.protocol = protocol;
  unexpected.probed = false;
  unexpected.room = room;
  unexpected.filled = 0;
  state.matcher.add(unexpected, envelope);
  unexpected_messages.add_on(channel.index);
  state.waiting_messages.add(1);
  state.note_allocated(size);
  state.flow.add(channel, from, priority_of(envelope), size);
  return unexpected;
}

void UnexpectedMessage::store_fragment(std::size_t offset, Bytes fragment) {
  copy_bytes(reinterpret_cast<std::byte*>(this + 1) + offset, fragment.data(), fragment.size());
  filled += fragment.size();
}

void UnexpectedMessage::destroy(Channel& channel) {
  ChannelState& state = ChannelState::of(channel);
  const std::size_t size = sizeof(UnexpectedMessage) + room;
  const Priority priority = priority_of(envelope());
  state.waiting_messages.subtract(1);
  if (state.waiting_rts) [[unlikely]] {
    if (protocol == Protocol::rendezvous) state.waiting_rts->erase(key_of(*this));
    if (state.waiting_messages.get() == 0) state.waiting_rts.reset();
  }
  free_block(this, size);
  state.note_freed(size);
  state.flow.subtract(priority, size);
}

}  // namespace vb::pt2pt
