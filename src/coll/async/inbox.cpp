#include "coll/async/inbox.hpp"

#include <map>
#include <tuple>

namespace vb::coll::async {
namespace {

using Origin = std::tuple<std::uint64_t, std::int32_t, Peer>;  // Context, tag and sender.

// Entries of one origin stay in the order of their coming.
template <class T>
struct Queues : std::multimap<Origin, T, std::less<>, Pooled<std::pair<const Origin, T>>> {
  std::optional<T> take(const Origin& origin) {
    const auto first = this->lower_bound(origin);
    if (first == this->end() || first->first != origin) return std::nullopt;
    std::optional<T> taken = std::move(first->second);
    this->erase(first);
    return taken;
  }
};

struct Early {
  std::optional<Offer> offer;
  std::vector<std::byte> data;
};

// Guarded by the service channel.
struct Inbox {
  Queues<Inbound*> waiting;
  Queues<Early> early;
  std::map<std::pair<Peer, Name>, netmod::Remote> keys;
};
Inbox& inbox = *new Inbox;

void accept(Inbound& step, const std::optional<Offer>& offer, Bytes data) {
  step.offer = offer;
  step.sent = offer ? offer->size : data.size();
  if (const std::size_t size = std::min(data.size(), step.data.size)) step.data.unpack(0, size, data.data());
  step.finish();
}

void deliver(const Origin& origin, const std::optional<Offer>& offer, Bytes data = {}) {
  if (const auto step = inbox.waiting.take(origin)) return accept(**step, offer, data);
  inbox.early.emplace(origin, Early{offer, {data.begin(), data.end()}});
}

template <class Step>
Step& step_of(Token token) {
  return *reinterpret_cast<Step*>(token);  // NOLINT(performance-no-int-to-ptr)
}

void on_signal(runtime::Channel& /*channel*/, Peer from, Signal header, Bytes payload) {
  const Origin origin{header.subject, header.tag, header.kind == Kind::release ? anyone : from};
  switch (header.kind) {
    case Kind::data:
    case Kind::release:
      return deliver(origin, std::nullopt, payload);
    case Kind::offer:
    case Kind::ready: {
      auto offer = load<Offer>(payload.data());
      if (header.kind == Kind::ready) offer.source = inbox.keys.at({from, offer.source.address});
      return deliver(origin, offer);
    }
    case Kind::key:
      inbox.keys[{from, header.subject}] = load<netmod::Remote>(payload.data());
      return;
    case Kind::forget:
      inbox.keys.erase({from, header.subject});
      return;
    case Kind::pull:
      step_of<Outbound>(header.subject).pull = load<Pull>(payload.data());
      [[fallthrough]];
    case Kind::taken:
      return step_of<Outbound>(header.subject).finish();
    case Kind::piece: {
      auto& step = step_of<Inbound>(header.subject);
      step.data.unpack(step.filled, payload.size(), payload.data());
      step.filled += payload.size();
      if (step.filled == std::min(step.sent, step.data.size)) step.finish();
    }
  }
}

const runtime::OnMessage<on_signal> signals{runtime::Message::coll_signal};

}  // namespace

void Inbound::expect(const Call& call, Peer from) {
  const Origin origin{call.context, call.tag, from};
  ++pending;
  if (const auto early = inbox.early.take(origin)) return accept(*this, early->offer, early->data);
  inbox.waiting.emplace(origin, this);
}

}  // namespace vb::coll::async
