// The receiver reads, because only memory that is open to reading may stay in the registration cache. Between
// ranks of one node the read goes through the adapter too, which leaves the cores to the application.
#include "coll/async/route.hpp"

#include <unordered_map>

#include "base/counter.hpp"
#include "coll/async/inbox.hpp"

namespace vb::coll::async {
namespace {

using netmod::Access;
using netmod::Completion;
using netmod::Post;

Counter rdma_bytes{Category::coll, "coll_offload_rdma_bytes",
                   "Bytes that offloaded collectives have read by RDMA."};
Counter copied_bytes{Category::coll, "coll_offload_copied_bytes",
                     "Bytes that offloaded collectives have received inside messages."};
Counter offered_keys{Category::coll, "coll_offload_offered_keys",
                     "Memory keys that offloaded collectives sent while they ran."};

// A root whose sends all finish at once could run ahead of its receivers and fill their memory. So one in
// this many short steps to a peer is an offer, and waits for the peer to ask for it. A root that has many
// calls outstanding is not held back by that, so while two such offers are unanswered, every step is one.
constexpr unsigned most_ahead = 128;
struct ShortSteps {
  bool next_is_offer() { return ++sent % most_ahead == 0 || unanswered >= 2; }
  unsigned sent = 0, unanswered = 0;
};
auto& short_steps = *new std::unordered_map<Peer, ShortSteps>;  // Guarded by the service channel.

// A step's data in one registered run: the buffer itself, or room for a copy.
class Lodging {
 public:
  Lodging(const Buffer& data, const Plan::Step* planned, Access access) {
    if (planned != nullptr) {
      place = planned->place;
      region = planned->region;
    } else if (netmod::Netmod* netmod = runtime::rdma_netmod(); netmod != nullptr && data.size > short_step) {
      place = data.contiguous() ? data.base : copy_.emplace(data.size).data;
      pinned_ = netmod->register_memory(place, data.size, access);
      region = pinned_.get();
      if (region == nullptr) copy_.reset();
    }
    staged = region != nullptr && (planned != nullptr || copy_.has_value());
  }

  std::byte* place = nullptr;
  const netmod::MemoryRegion* region = nullptr;  // Null if there is no such run.
  bool staged = false;

 private:
  std::optional<Scratch> copy_;
  std::shared_ptr<const netmod::MemoryRegion> pinned_;
};

Task send_pieces(runtime::VirtualConnection& vc, Buffer data, Pull pull) {
  for (std::size_t at = 0, size = 0; at < pull.size; at += size) {
    size = std::min<std::size_t>(vc.max_payload, pull.size - at);
    std::byte* room = nullptr;
    co_await runtime::Until(vc.channel, [&] {
      room = vc.idle() ? vc.endpoint.reserve(size) : nullptr;
      return room != nullptr;
    });
    data.pack(at, size, room);
    vc.commit(runtime::Message::coll_signal, Signal{pull.receiver, 0, Kind::piece}, size);
  }
}

Task offer(const Call& call, Peer to, Buffer data, const Plan::Step* planned, Completion& completion) {
  const Lodging lodging(data, planned, Access::source);
  if (lodging.staged) data.pack(0, data.size, lodging.place);
  Outbound step(*call.channel);
  Offer terms{address_of(&step), data.size, {address_of(planned), 0}};
  if (planned == nullptr && lodging.region != nullptr) {
    terms.source = {address_of(lodging.place), lodging.region->remote_key};
    offered_keys.add_on(call.channel->index);
  }
  ++step.pending;
  if (data.size <= short_step) ++short_steps[to].unanswered;
  signal(to, {call.context, call.tag, planned != nullptr ? Kind::ready : Kind::offer}, bytes_of(terms));
  co_await step;
  if (data.size <= short_step) --short_steps[to].unanswered;
  if (step.pull) co_await send_pieces(call.channel->vc(to), data, *step.pull);
  completion.finish();
}

Task read(runtime::Channel& channel, Peer from, netmod::Remote source, netmod::Segment whole) {
  netmod::Rdma& rdma = *channel.rdma(from);
  const std::size_t most = runtime::rdma_netmod()->limits().max_transfer;
  runtime::Event reads(channel);
  for (std::size_t at = 0; at < whole.length; at += most) {
    const netmod::Segment part{whole.address + at, std::min<std::size_t>(most, whole.length - at), whole.key};
    co_await runtime::Until(channel, [&] {
      return rdma.get({&part, 1}, {source.address + at, source.key}, reads) != Post::retry;
    });
  }
  co_await reads;
}

Task take(Call& call, Peer from, Buffer data, const Plan::Step* planned, Completion& completion) {
  runtime::Channel& channel = *call.channel;
  const Lodging lodging(data, planned, Access::destination);
  Inbound step(channel, data);
  step.expect(call, from);
  co_await step;
  call.mismatched |= step.sent != data.size;
  const std::size_t size = std::min(step.sent, data.size);
  const bool by_rdma = step.offer && step.offer->source.address != 0 && lodging.region != nullptr;
  if (by_rdma) {
    const netmod::Segment whole{address_of(lodging.place), size, lodging.region->local_key};
    co_await read(channel, from, step.offer->source, whole);
    signal(from, {step.offer->sender, 0, Kind::taken});
    if (lodging.staged) data.unpack(0, size, lodging.place);
  } else if (step.offer) {
    if (size != 0) ++step.pending;
    signal(from, {step.offer->sender, 0, Kind::pull}, bytes_of(Pull{address_of(&step), size}));
    co_await step;
  }
  (by_rdma ? rdma_bytes : copied_bytes).add_on(channel.index, size);
  completion.finish();
}

}  // namespace

void Route::send(Peer to, const Buffer& data, Completion& completion) {
  if (data.size > short_step || short_steps[to].next_is_offer()) {
    ++completion.pending;
    return offer(call_, to, data, planned(to, true, data), completion).start();
  }
  const Scratch packed(data.contiguous() ? 0 : data.size);
  if (packed.size != 0) data.pack(0, data.size, packed.data);
  signal(to, {call_.context, call_.tag, Kind::data},
         {data.contiguous() ? data.base : packed.data, data.size});
}

void Route::receive(Peer from, const Buffer& data, Completion& completion) {
  ++completion.pending;
  take(call_, from, data, planned(from, false, data), completion).start();
}

// A run departs from its plan only if a setting has since changed the algorithm. It then goes on without.
const Plan::Step* Route::planned(Peer peer, bool sends, const Buffer& data) {
  if (data.size <= short_step) return nullptr;
  has_long_steps_ = true;
  if (ahead_.empty()) return nullptr;
  const Plan::Step& step = ahead_.front();
  const bool as_planned = step.peer == peer && step.sends == sends && step.size == data.size &&
                          (step.staged || (data.contiguous() && data.base == step.place));
  ahead_ = ahead_.subspan(as_planned ? 1 : ahead_.size());
  return as_planned && step.region != nullptr ? &step : nullptr;
}

}  // namespace vb::coll::async
