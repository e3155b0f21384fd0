// The queues as seen from outside: their lengths for tools, and their entries for the report of a stuck job.
#include "comm/comm.hpp"
#include "pt2pt/transfer.hpp"
#include "runtime/awaiting.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"
#include "runtime/stuck.hpp"

namespace vb::pt2pt {
namespace {

constinit std::array<std::atomic<ChannelState*>, max_channels> states{};

template <class Measure>
std::uint64_t total(Measure measure) {
  std::uint64_t sum = 0;
  for (const auto& each : states) {
    if (ChannelState* state = each.load(std::memory_order_acquire)) sum += measure(*state);
  }
  return sum;
}
Gauge& waiting_messages(ChannelState& state) { return state.waiting_messages; }
Gauge& waiting_bytes(ChannelState& state) { return state.flow.waiting_bytes; }
template <Gauge& (*fill)(ChannelState&)>
std::uint64_t current() {
  return total([](ChannelState& state) { return fill(state).get(); });
}
template <Gauge& (*fill)(ChannelState&)>
std::uint64_t peak() {
  return total([](ChannelState& state) { return fill(state).take_peak(); });
}

Level posted{Category::pt2pt, "posted_queue_length", "Receives that wait for a message.",
             [] { return total([](ChannelState& state) { return state.matcher.posted_count(); }); }};
Level unexpected_length{Category::pt2pt, "unexpected_queue_length", "Messages that wait for a receive.",
                        current<waiting_messages>, peak<waiting_messages>};
Level unexpected_bytes{Category::pt2pt, "unexpected_queue_bytes",
                       "Memory taken by the messages that wait for a receive.", current<waiting_bytes>,
                       peak<waiting_bytes>};

constexpr std::size_t most_lines = 8;  // Of each kind and channel.

std::string name_of(Object& object) {
  std::string name;
  if (auto* named = dynamic_cast<Annotated*>(&object)) {
    const Guard guard(named->annotation_lock);
    name = named->name;
  }
  if (object.predefined()) return name;
  if (!name.empty()) name = fmt::format(" \"{}\"", name);
  if (object.kind() != Kind::comm) return (object.kind() == Kind::win ? "the window" : "the object") + name;
  // The context is the same on all members, so their reports can be compared.
  const auto& comm = static_cast<comm::Comm&>(object);
  return fmt::format("communicator {}{} (as rank {} of {})", comm.context / comm::traffic_kinds, name,
                     comm.rank, comm.size());
}

std::string number(int value, int any) { return value == any ? "any" : std::to_string(value); }

// Such as "rank 2, tag 7, on MPI_COMM_WORLD". `to` is the VC of a send.
std::string address(Envelope envelope, const VirtualConnection* to = nullptr) {
  constexpr std::array<const char*, comm::traffic_kinds> purposes{
      "", "in a collective", "in a partitioned request", "in making a communicator"};
  const comm::ContextId traffic = envelope.context % comm::traffic_kinds;
  std::string peer =
      to != nullptr ? fmt::format("{} of the job", to->peer) : number(envelope.source, MPI_ANY_SOURCE);
  std::string place = fmt::format("communicator {}", envelope.context / comm::traffic_kinds);
  comm::Comm::with_context(envelope.context - traffic, [&](comm::Comm& comm) {
    place = name_of(comm);
    if (to != nullptr && comm.peers->rank_of(to->peer) >= 0)
      peer = std::to_string(comm.peers->rank_of(to->peer));
  });
  return fmt::format(
      "rank {}, {}, on {}", peer,
      traffic == comm::point_to_point ? "tag " + number(envelope.tag, MPI_ANY_TAG) : purposes[traffic],
      place);
}

template <class Item, class Describe>
void list(std::string& text, const std::vector<Item>& items, const char* kind, Describe describe) {
  for (std::size_t i = 0; i < std::min(items.size(), most_lines); ++i) text += "\n  " + describe(items[i]);
  if (items.size() > most_lines) text += fmt::format("\n  and {} more {}", items.size() - most_lines, kind);
}

void describe_queues(std::string& text, const ChannelState& state) {
  std::vector<TransferRequest::Pending> sends;
  std::vector<TransferRequest::Pending> receives;
  for (const auto& transfer : state.transfers) {
    if (const auto pending = transfer->pending())
      (pending->to != nullptr ? sends : receives).push_back(*pending);
  }
  list(text, receives, "receives", [](const TransferRequest::Pending& receive) {
    return fmt::format("receive from {}: {}", address(receive.envelope),
                       receive.begun ? "the data is on its way" : "no message yet");
  });
  list(text, sends, "sends", [](const TransferRequest::Pending& send) {
    return fmt::format("send of {} bytes to {}: {}", send.size, address(send.envelope, send.to),
                       send.begun ? "not received yet" : "the peer's queue is full");
  });
  list(text, state.matcher.messages(), "messages", [](const WaitingMessage* message) {
    return fmt::format("message of {} bytes from {}: no receive posted",
                       static_cast<const UnexpectedMessage*>(message)->message_size(),
                       address(message->envelope()));
  });
}

std::string describe() {
  std::string text;
  if (const auto* call = runtime::Awaiting::current) {
    if (call->role != nullptr) text += fmt::format(", {} {}", call->role, number(call->peer, MPI_ANY_SOURCE));
    if (call->tag != MPI_UNDEFINED) text += ", tag " + number(call->tag, MPI_ANY_TAG);
    text += ", on " + name_of(call->scope);
  }
  for (unsigned index = 0; index <= runtime::channel_count(); ++index) {
    const Guard guard = runtime::channel(index).guard();
    if (const ChannelState* state = states[index].load(std::memory_order_acquire))
      describe_queues(text, *state);
  }
  return text;
}

[[maybe_unused]] const auto describer = runtime::hooks.describe_wait = describe;

}  // namespace

void ChannelState::attach(Channel& channel) {
  auto state = std::make_unique<ChannelState>();
  states[channel.index].store(state.get(), std::memory_order_release);
  channel.client = std::move(state);
}

ChannelState::~ChannelState() {
  for (auto& each : states) {
    ChannelState* self = this;
    each.compare_exchange_strong(self, nullptr);
  }
  for (WaitingMessage* waiting : matcher.messages()) {
    auto* unexpected = static_cast<UnexpectedMessage*>(waiting);
    free_block(unexpected, sizeof(UnexpectedMessage) + unexpected->room);
  }
}

}  // namespace vb::pt2pt
