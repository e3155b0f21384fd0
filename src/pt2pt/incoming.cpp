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
  return static_cast<Transfer*>(ChannelState::of(channel).matcher.take_receive(envelope));
}

[[gnu::noinline]] void on_any_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  if (Transfer* receive = take_receive(channel, envelope)) return receive->accept_eager(envelope, data);
  UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::eager, data.size())
      .store_fragment(0, data);
  on_unexpected.raise(envelope, data.size());
}

[[gnu::always_inline]] inline void on_eager(Channel& channel, Peer from, Envelope envelope, Bytes data) {
  auto* state = static_cast<ChannelState*>(channel.matching.get());
  PostedReceive* oldest = state != nullptr ? state->matcher.take_oldest(envelope) : nullptr;
  if (oldest == nullptr) return on_any_eager(channel, from, envelope, data);
  static_cast<Transfer*>(oldest)->accept_eager(envelope, data);
}

void on_stream_start(Channel& channel, Peer from, Envelope envelope, Bytes payload) {
  const auto size = load<std::uint64_t>(payload.data());
  VirtualConnection& vc = channel.vc(from);
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_stream(vc, envelope, size, {});
  vc.arriving[priority_of(envelope)] = static_cast<FragmentTarget*>(
      &UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::stream, size));
  on_unexpected.raise(envelope, size);
}

void on_data(Channel& channel, Peer from, DataHeader fragment, Bytes data) {
  void* target = fragment.receiver >= runtime::priorities
                     ? reinterpret_cast<void*>(fragment.receiver)
                     : channel.vc(from).arriving[static_cast<Priority>(fragment.receiver)];
  static_cast<FragmentTarget*>(target)->store_fragment(fragment.offset, data);
}

std::pair<Peer, Token> key_of(const UnexpectedMessage& rts) {
  return {rts.from, load<Rts>(rts.stored().data()).sender};
}

void on_rts(Channel& channel, Peer from, Envelope envelope, Bytes rts) {
  if (Transfer* receive = take_receive(channel, envelope))
    return receive->accept_rts(channel.vc(from), envelope, rts);
  UnexpectedMessage& unexpected =
      UnexpectedMessage::add(channel, from, envelope, UnexpectedMessage::Protocol::rts, rts.size());
  unexpected.store_fragment(0, rts);
  if (auto& waiting_rts = ChannelState::of(channel).waiting_rts)
    waiting_rts->emplace(key_of(unexpected), &unexpected);
  on_unexpected.raise(envelope, load<Rts>(rts.data()).size);
}

// If the RTS is no longer waiting, a receive has it and will answer.
void on_cancel(Channel& channel, Peer from, Cancel cancel, Bytes /*none*/) {
  ChannelState& state = ChannelState::of(channel);
  if (!state.waiting_rts) {
    state.waiting_rts.emplace();
    for (WaitingMessage* waiting : state.matcher.messages()) {
      auto* unexpected = static_cast<UnexpectedMessage*>(waiting);
      if (unexpected->protocol == UnexpectedMessage::Protocol::rts)
        state.waiting_rts->emplace(key_of(*unexpected), unexpected);
    }
  }
  const auto found = state.waiting_rts->find({from, cancel.sender});
  if (found == state.waiting_rts->end() || found->second->probed) return;
  state.matcher.remove(*found->second);
  found->second->destroy(channel);
  channel.vc(from).send(Message::fin, Fin{cancel.sender, 1});
}

// A message cannot be left in the netmod's queue, and its sender may have reused its buffer. So when memory
// runs out, the reserve takes what is in flight until the senders have seen their throttle.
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
const runtime::OnMessage<on_stream_start> stream_handler(Message::stream_start);
const runtime::OnMessage<on_data> data_handler(Message::data);
const runtime::OnMessage<on_rts> rts_handler(Message::rts);
const runtime::OnMessage<on_cancel> cancel_handler(Message::cancel);

}  // namespace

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
    if (protocol == Protocol::rts) state.waiting_rts->erase(key_of(*this));
    if (state.waiting_messages.get() == 0) state.waiting_rts.reset();
  }
  free_block(this, size);
  state.note_freed(size);
  state.flow.subtract(priority, size);
}

}  // namespace vb::pt2pt
